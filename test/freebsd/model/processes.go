//go:build linux

package model

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// From sys/sys/proc.h.
const running, sleeping, suspended, zombie = 2, 3, 4, 5

// kinfoProc is struct kinfo_proc of sys/sys/user.h on a 64-bit machine. Each blank stands for the fields beside it.
type kinfoProc struct {
	Size      int32
	_         int32     // layout
	_         [8]uint64 // args to wchan
	PID, PPID int32
	_         [4]int32     // pgid to tsid
	_         [2]int16     // jobc, spare
	_         uint32       // tdev
	_         [4][4]uint32 // siglist to sigcatch
	_         [5]uint32    // uid to svgid
	_         [2]int16     // ngroups, spare
	_         [16]uint32   // groups
	_         [6]uint64    // size to ssize
	_         [2]uint16    // xstat, acflag
	_         [5]uint32    // pctcpu to cow
	Runtime   uint64
	_         [2][2]int64 // start, childtime
	_         [2]int64    // flag, kiflag
	_         int32       // traceflag
	Stat      byte
	_         [5]byte                                   // nice to lastcpu
	_         [17 + 9 + 18 + 9 + 20 + 17 + 18 + 50]byte // tdname to sparestrings
	_         [7 + 3]int32                              // spareints, flag2, fibnum, cr_flags
	JID       int32
	_         [3]int32      // numthreads, tid, pri
	_         [2][18]int64  // rusage, rusage_ch
	_         [4 + 6]int64  // pcb to spareptrs
	_         [12 + 2]int64 // sparelongs, sflag, tdflags
}

func (p *prison) pids() ([]int, error) {
	// Version 2 lists processes only at the top of a threaded subtree.
	if p.cgroup.Unified() {
		return p.cgroup.Processes()
	}
	pids, err := cgroups.GetAllPids(p.cgroup.Dir("pids"))
	slices.Sort(pids)
	return slices.Compact(pids), err
}

// threadsOf follows fill_kinfo_thread in sys/kern/kern_proc.c: a thread of a stopping process counts as stopped unless it can run.
// A stop takes hold of a sleeping process when it is sent, however deep the sleep (tdsendsignal in sys/kern/kern_sig.c).
func threadsOf(pid, jid int) (threads []kinfoProc) {
	tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	stopping := false
	for _, task := range tasks {
		status, _ := os.ReadFile(task + "/status")
		field := func(name string) string {
			_, rest, _ := bytes.Cut(status, []byte("\n"+name+":\t"))
			value, _, _ := bytes.Cut(rest, []byte("\n"))
			return string(value)
		}
		state := field("State")
		if state == "" {
			continue
		}
		thread := kinfoProc{Size: int32(binary.Size(kinfoProc{})), PID: int32(pid), JID: int32(jid), Stat: sleeping}
		schedule, _ := os.ReadFile(task + "/schedstat")
		_, _ = fmt.Sscan(field("PPid")+" "+string(schedule), &thread.PPID, &thread.Runtime)
		thread.Runtime /= 1000
		pending, _ := strconv.ParseUint(field("ShdPnd"), 16, 64)
		stopping = stopping || strings.Contains("Tt", state[:1]) || pending&(1<<(unix.SIGSTOP-1)) != 0
		switch state[0] {
		case 'R':
			thread.Stat = running
		case 'Z', 'X':
			thread.Stat = zombie
		}
		threads = append(threads, thread)
	}
	for i := range threads {
		if stopping && threads[i].Stat == sleeping {
			threads[i].Stat = suspended
		}
	}
	return threads
}

// jailOf returns the jail of each process in one, and 0 for this process, which stands for the host's.
func (h *Host) jailOf() (map[int]int, error) {
	jids := map[int]int{os.Getpid(): 0}
	for _, p := range h.prisons {
		pids, err := p.pids()
		if err != nil {
			return nil, err
		}
		for _, pid := range pids {
			jids[pid] = p.jid
		}
	}
	// A thread of the model's joins a jail's cgroup for a moment.
	jids[os.Getpid()] = 0
	return jids, nil
}

// SysctlByNumber follows sysctl_kern_proc: kern.proc.all has an entry for each thread, and kern.proc.pid one for the process.
func (h *Host) SysctlByNumber(name []int32, out []byte) (size int, err error) {
	h.mu.Lock()
	defer h.leave(&err)
	const slop = 5
	jids, err := h.jailOf()
	var threads []kinfoProc
	switch {
	case err != nil:
		return 0, err
	case slices.Equal(name, []int32{1, 14, 0}):
		for pid, jid := range jids {
			threads = append(threads, threadsOf(pid, jid)...)
		}
	case len(name) == 4 && slices.Equal(name[:3], []int32{1, 14, 1}):
		// pget does not find a zombie.
		if threads = threadsOf(int(name[3]), jids[int(name[3])]); !slices.ContainsFunc(threads, func(t kinfoProc) bool { return t.Stat != zombie }) {
			return 0, kernel.ESRCH
		}
		threads = threads[:1]
	default:
		return 0, notModelled("the sysctl %v", name)
	}
	table, err := binary.Append(nil, binary.NativeEndian, threads)
	if out == nil {
		return len(table) + slop*binary.Size(kinfoProc{}), err
	}
	if size = copy(out, table); size < len(table) {
		return size, kernel.ENOMEM
	}
	return size, err
}

// Kill is kill(2) for one process of a jail.
func (h *Host) Kill(pid int, signal kernel.Signal) (err error) {
	h.mu.Lock()
	defer h.leave(&err)
	// From sys/sys/signal.h.
	linux, known := map[kernel.Signal]unix.Signal{17: unix.SIGSTOP, 19: unix.SIGCONT}[signal]
	jids, err := h.jailOf()
	switch {
	case err != nil:
		return err
	case !known || pid <= 1 || pid == os.Getpid():
		return notModelled("signal %d for process %d", signal, pid)
	case jids[pid] == 0:
		return kernel.ESRCH
	}
	return errnoOf(unix.Kill(pid, linux))
}
