package jail

import (
	"os"
	"slices"
	"syscall"
	"testing"
	"unsafe"
)

func TestStructuresMatchProcctlHeader(t *testing.T) {
	var kill reaperKill
	var pids reaperPids
	var pid reaperPid
	for name, pair := range map[string][2][]uintptr{
		"procctl_reaper_kill": {{0, 4, 8, 12, 16, 80}, {
			unsafe.Offsetof(kill.signal), unsafe.Offsetof(kill.flags), unsafe.Offsetof(kill.subtree),
			unsafe.Offsetof(kill.killed), unsafe.Offsetof(kill.firstFailed), unsafe.Sizeof(kill),
		}},
		"procctl_reaper_pids":    {{0, 64, 72}, {unsafe.Offsetof(pids.count), unsafe.Offsetof(pids.pids), unsafe.Sizeof(pids)}},
		"procctl_reaper_pidinfo": {{0, 4, 8, 72}, {unsafe.Offsetof(pid.pid), unsafe.Offsetof(pid.subtree), unsafe.Offsetof(pid.flags), unsafe.Sizeof(pid)}},
	} {
		if !slices.Equal(pair[0], pair[1]) {
			t.Errorf("%s has offsets and size %v, want %v", name, pair[1], pair[0])
		}
	}
}

// model is FreeBSD's process tree as far as a reaper sees it. Each method names its source in sys/kern.
type model struct {
	agent     *process
	processes []*process
	lastPid   int32
	// calls lists the changes to the agent, and refuse names one that fails.
	calls  []string
	refuse string
	// missing is left out of lists, as the oldest processes are if others fork during reap_getpids.
	missing *process
}

type process struct {
	pid, subtree     int32
	parent, reaper   *process
	class            string
	isReaper, zombie bool
	signals          []syscall.Signal
}

func newModel() *model {
	return &model{agent: &process{pid: int32(os.Getpid()), class: "daemon"}, lastPid: 1 << 24}
}

// fork follows do_fork and fork_findpid in kern_fork.c.
func (m *model) fork(parent *process) *process {
	for m.lastPid++; slices.ContainsFunc(m.processes, func(p *process) bool { return p.pid == m.lastPid || p.subtree == m.lastPid }); {
		m.lastPid++
	}
	child := &process{pid: m.lastPid, subtree: parent.subtree, parent: parent, reaper: parent.reaper, class: parent.class}
	if parent.isReaper {
		child.reaper, child.subtree = parent, child.pid
	}
	m.processes = append(m.processes, child)
	return child
}

// exit follows exit1 in kern_exit.c. An exiting reaper keeps its descendants.
func (m *model) exit(p *process) {
	p.zombie = true
	for _, child := range m.processes {
		if child.parent == p {
			child.parent = child.reaper
		}
	}
}

// collect is the agent's wait. It follows proc_reap and reaper_abandon_children in kern_exit.c.
func (m *model) collect() {
	for _, dead := range slices.Clone(m.processes) {
		if !dead.zombie || dead.parent != m.agent {
			continue
		}
		m.processes = slices.DeleteFunc(m.processes, func(p *process) bool { return p == dead })
		for _, p := range m.processes {
			if p.reaper == dead {
				p.reaper, p.subtree = dead.reaper, dead.subtree
			}
			if p.parent == dead {
				p.parent = dead.reaper
			}
		}
	}
}

// reapKill follows reap_kill_subtree_once and reap_kill_sched in kern_procctl.c.
func (m *model) reapKill(request *reaperKill) error {
	for reapers := []*process{m.agent}; len(reapers) > 0; reapers = reapers[1:] {
		for _, p := range m.processes {
			outside := p.reaper == m.agent && request.flags&killSubtree != 0 && p.subtree != request.subtree
			if p.reaper != reapers[0] || outside || p.zombie {
				continue
			}
			if p.isReaper {
				reapers = append(reapers, p)
			}
			p.signals = append(p.signals, syscall.Signal(request.signal))
			request.killed++
		}
	}
	for _, p := range m.processes {
		if slices.Contains(p.signals, syscall.SIGKILL) {
			m.exit(p)
		}
	}
	m.collect()
	if request.killed == 0 {
		return syscall.ESRCH
	}
	return nil
}

// reapPids follows reap_getpids in kern_procctl.c.
func (m *model) reapPids(pid int, request *reaperPids) error {
	reaper := m.agent
	if int32(pid) != reaper.pid {
		i := slices.IndexFunc(m.processes, func(p *process) bool { return p.pid == int32(pid) && !p.zombie })
		if i < 0 {
			return syscall.ESRCH
		}
		if reaper = m.processes[i]; !reaper.isReaper {
			reaper = reaper.reaper
		}
	}
	room := unsafe.Slice(request.pids, request.count)
	for _, p := range slices.Backward(m.processes) {
		if p.reaper != reaper || p == m.missing || len(room) == 0 {
			continue
		}
		room[0] = reaperPid{pid: p.pid, subtree: p.subtree, flags: pidValid}
		if p.isReaper {
			room[0].flags |= pidReaper
		}
		if p.zombie {
			room[0].flags |= pidZombie
		}
		room = room[1:]
	}
	return nil
}

func (m *model) call(name string) error {
	if name == m.refuse {
		return syscall.EPERM
	}
	m.calls = append(m.calls, name)
	return nil
}

func (m *model) attach(int) error            { return m.call("attach") }
func (m *model) hide() error                 { return m.call("hide") }
func (m *model) setLoginName(string) error   { return m.call("login") }
func (m *model) loginClass() (string, error) { return m.agent.class, nil }

func (m *model) becomeReaper() error {
	m.agent.isReaper = true
	return m.call("reaper")
}

func (m *model) setLoginClass(name string) error {
	m.agent.class = name
	return nil
}
