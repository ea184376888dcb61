package guest

import "syscall"

// Jobs keeps each command together with all its descendants, however they
// fork, change session or lose their parent. Each kind of host has its own way.
type Jobs interface {
	// Start calls fork once, possibly on another goroutine. The process that fork
	// starts leads a new job. fork must start it directly, on the calling goroutine.
	Start(fork func() (pid int, err error)) (Job, error)
}

// Job is one command and its descendants. It is an alias, so that a host's
// package can implement Jobs without importing this one.
type Job = interface {
	// Signal sends sig to every member. After SIGKILL no member runs again.
	Signal(sig syscall.Signal) error
	// Release says that no more signals will follow. Members that still run carry on.
	Release()
}
