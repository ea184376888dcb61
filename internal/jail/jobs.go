package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// killPatience bounds the wait for members that are stuck in the kernel.
const killPatience = 2 * time.Second

// Jobs makes a job of each subtree of this process, which is a reaper. The kernel
// names a subtree by its first pid and keeps the name through every fork, exit and
// setsid. It gives that pid to no other process until the subtree is empty.
//
// Each job starts in the login class with the fewest processes. A class has a
// limit below the jail's, so other commands still start beside a fork bomb.
type Jobs struct {
	kernel   kernel
	classes  []string
	ownClass string

	// mu is held over each fork, because a login class belongs to the whole process,
	// and over each kill, so that the subtree does not become a new job's meanwhile.
	mu sync.Mutex
	// bySubtree keeps a released job for as long as it has members, since they fill its class.
	bySubtree map[int32]*job
}

type job struct {
	jobs     *Jobs
	subtree  int32
	class    int
	released bool
}

func newJobs(k kernel, classes []string) (*Jobs, error) {
	if len(classes) == 0 {
		return nil, errors.New("the boot message has no login classes")
	}
	ownClass, err := k.loginClass()
	if err != nil {
		return nil, fmt.Errorf("reading the agent's login class: %w", err)
	}
	return &Jobs{kernel: k, classes: classes, ownClass: ownClass, bySubtree: map[int32]*job{}}, nil
}

// Start runs fork inside a new job.
func (j *Jobs) Start(fork func() (int, error)) (interface {
	Signal(sig syscall.Signal) error
	Release()
}, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	class, err := j.emptiestClass()
	if err != nil {
		return nil, fmt.Errorf("counting the sandbox's processes: %w", err)
	}
	if err := j.kernel.setLoginClass(j.classes[class]); err != nil {
		return nil, fmt.Errorf("joining the login class %s: %w", j.classes[class], err)
	}
	pid, err := fork()
	// Root may always return to a class that it was in.
	_ = j.kernel.setLoginClass(j.ownClass)
	if err != nil {
		return nil, err
	}
	started := &job{jobs: j, subtree: int32(pid), class: class}
	j.bySubtree[started.subtree] = started
	return started, nil
}

func (j *Jobs) emptiestClass() (int, error) {
	sizes, err := subtreeSizes(j.kernel, os.Getpid())
	if err != nil {
		return 0, err
	}
	occupied := make([]int, len(j.classes))
	for subtree, job := range j.bySubtree {
		occupied[job.class] += sizes[subtree]
		// A list can miss processes while others fork, so it never costs a job its signals.
		if job.released && sizes[subtree] == 0 {
			delete(j.bySubtree, subtree)
		}
	}
	return slices.Index(occupied, slices.Min(occupied)), nil
}

// Signal repeats SIGKILL until no member is left. The kernel passes over the descendants
// of a nested reaper that has exited, and they join the subtree only when it is collected.
func (b *job) Signal(sig syscall.Signal) error {
	for deadline := time.Now().Add(killPatience); ; time.Sleep(time.Millisecond) {
		remaining, err := b.signalOnce(sig)
		if !remaining || err != nil || sig != syscall.SIGKILL || time.Now().After(deadline) {
			return err
		}
	}
}

func (b *job) signalOnce(sig syscall.Signal) (remaining bool, err error) {
	j := b.jobs
	j.mu.Lock()
	defer j.mu.Unlock()
	if b.released || j.bySubtree[b.subtree] != b {
		return false, nil
	}
	// Listed first: a reaper that is collected after the kill would leave no trace of what it hid.
	members, err := descendants(j.kernel, os.Getpid())
	if err != nil {
		return false, err
	}
	request := reaperKill{signal: int32(sig), flags: killSubtree, subtree: b.subtree}
	if err := j.kernel.reapKill(&request); err != nil && !errors.Is(err, syscall.ESRCH) {
		return false, err
	}
	return request.killed > 0 || slices.ContainsFunc(members, func(p reaperPid) bool {
		return p.subtree == b.subtree && (p.flags&pidZombie == 0 || p.flags&pidReaper != 0)
	}), nil
}

func (b *job) Release() {
	b.jobs.mu.Lock()
	defer b.jobs.mu.Unlock()
	b.released = true
}
