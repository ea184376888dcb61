package guest

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// surviveSignals catches and drops the signals that would end or stop a Go program.
// Ignoring them would not do, because commands would inherit that.
func surviveSignals() {
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT,
		syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGSYS,
		syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, nativeFatalSignal)
}

// The reaper collects every child of this process, orphans included.
type reaper struct {
	// mu is held from a fork until its child is registered, and around each wait,
	// so no child is collected before it is known.
	mu     sync.Mutex
	onExit map[int]func(syscall.WaitStatus)
}

func startReaper() *reaper {
	r := &reaper{onExit: map[int]func(syscall.WaitStatus){}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for {
			for r.collect() {
			}
			<-exits
		}
	}()
	return r
}

// fork starts a child. onExit must not block.
func (r *reaper) fork(path string, argv []string, attr *syscall.ProcAttr, onExit func(syscall.WaitStatus)) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err == nil {
		r.onExit[pid] = onExit
	}
	return pid, err
}

// collect reaps one child, and reports whether more may be waiting.
func (r *reaper) collect() bool {
	var status syscall.WaitStatus
	r.mu.Lock()
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	// A command that asks to be traced by its parent is reported when it stops, too.
	var onExit func(syscall.WaitStatus)
	if status.Exited() || status.Signaled() {
		onExit = r.onExit[pid]
		delete(r.onExit, pid)
	}
	r.mu.Unlock()
	if onExit != nil {
		onExit(status)
	}
	return pid > 0 || err == syscall.EINTR
}
