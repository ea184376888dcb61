package jail

import (
	"errors"
	"slices"
	"syscall"
	"testing"
)

type sandbox struct {
	*testing.T
	*model
	jobs *Jobs
}

func newSandbox(t *testing.T) sandbox {
	m := newModel()
	jobs, err := newJobs(m, []string{"a", "b", "c"})
	if err := errors.Join(err, m.becomeReaper()); err != nil {
		t.Fatal(err)
	}
	return sandbox{t, m, jobs}
}

func (s sandbox) start() (*job, *process) {
	s.Helper()
	var first *process
	started, err := s.jobs.Start(func() (int, error) {
		first = s.fork(s.agent)
		return int(first.pid), nil
	})
	if err != nil {
		s.Fatal(err)
	}
	return started.(*job), first
}

func (s sandbox) signal(j *job, sig syscall.Signal) {
	s.Helper()
	if err := j.Signal(sig); err != nil {
		s.Fatal(err)
	}
}

func (s sandbox) onlyRunning(want ...*process) {
	s.Helper()
	if running := slices.DeleteFunc(slices.Clone(s.processes), func(p *process) bool { return p.zombie }); !slices.Equal(running, want) {
		s.Fatalf("%d processes run, and not the %d that should", len(running), len(want))
	}
}

func (s sandbox) end(p *process) {
	s.exit(p)
	s.collect()
}

func TestKillEndsOrphansOfTheFirstProcessAndSparesOtherCommands(t *testing.T) {
	s := newSandbox(t)
	killed, shell := s.start()
	_, other := s.start()
	otherChild := s.fork(other)
	s.fork(s.fork(shell))
	s.end(shell)
	s.signal(killed, syscall.SIGKILL)
	s.onlyRunning(other, otherChild)
}

func TestKillReachesBeneathNestedReapersThatRunOrHaveExited(t *testing.T) {
	s := newSandbox(t)
	killed, shell := s.start()
	running, exited := s.fork(shell), s.fork(shell)
	running.isReaper, exited.isReaper = true, true
	s.fork(running)
	deeper := s.fork(exited)
	deeper.isReaper = true
	s.fork(deeper)
	s.exit(deeper)
	s.exit(exited)
	s.signal(killed, syscall.SIGKILL)
	s.onlyRunning()
}

func TestKillOutlastsAFirstProcessThatWasAReaperAndIsNotYetCollected(t *testing.T) {
	s := newSandbox(t)
	killed, timeout := s.start()
	timeout.isReaper = true
	s.fork(timeout)
	s.exit(timeout)
	s.signal(killed, syscall.SIGKILL)
	s.onlyRunning()
}

func TestTermReachesEachMemberOnce(t *testing.T) {
	s := newSandbox(t)
	j, shell := s.start()
	child := s.fork(shell)
	s.signal(j, syscall.SIGTERM)
	if got := append(shell.signals, child.signals...); !slices.Equal(got, []syscall.Signal{syscall.SIGTERM, syscall.SIGTERM}) {
		t.Fatalf("sent %v", got)
	}
}

func TestKillSparesALaterCommandWithTheSamePid(t *testing.T) {
	s := newSandbox(t)
	old, first := s.start()
	s.end(first)
	s.lastPid = first.pid - 1
	recent, second := s.start()
	if second.pid != first.pid {
		t.Fatal("the pid was not used again")
	}
	s.signal(old, syscall.SIGKILL)
	old.Release()
	s.onlyRunning(second)
	s.signal(recent, syscall.SIGKILL)
	s.onlyRunning()
}

func TestJobThatAListMissedCanStillBeKilled(t *testing.T) {
	s := newSandbox(t)
	missed, first := s.start()
	s.missing = first
	_, other := s.start()
	s.signal(missed, syscall.SIGKILL)
	s.onlyRunning(other)
}

func TestBackgroundChildrenOutliveARelease(t *testing.T) {
	s := newSandbox(t)
	j, shell := s.start()
	server := s.fork(shell)
	s.end(shell)
	j.Release()
	s.signal(j, syscall.SIGKILL)
	s.onlyRunning(server)
}

func TestCommandsStartAwayFromForkBombsWhereverTheyHide(t *testing.T) {
	s := newSandbox(t)
	released, shell := s.start()
	_, timeout := s.start()
	timeout.isReaper = true
	for range 500 {
		s.fork(shell)
		s.fork(timeout)
	}
	s.end(shell)
	released.Release()
	for range 200 {
		if _, p := s.start(); p.class == shell.class || p.class == timeout.class || s.agent.class != "daemon" {
			t.Fatalf("started in %s beside bombs in %s and %s, and the agent is in %s", p.class, shell.class, timeout.class, s.agent.class)
		}
	}
}

func TestEndedJobsAreForgotten(t *testing.T) {
	s := newSandbox(t)
	for range 100 {
		j, p := s.start()
		s.end(p)
		j.Release()
	}
	if len(s.jobs.bySubtree) > 1 {
		t.Fatalf("%d jobs are kept", len(s.jobs.bySubtree))
	}
}

func TestFailedForkLeavesTheAgentInItsOwnClass(t *testing.T) {
	s := newSandbox(t)
	_, err := s.jobs.Start(func() (int, error) { return 0, syscall.EAGAIN })
	if !errors.Is(err, syscall.EAGAIN) || s.agent.class != "daemon" {
		t.Fatalf("got %v in class %s", err, s.agent.class)
	}
}
