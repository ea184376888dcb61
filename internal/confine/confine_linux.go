package confine

import (
	"syscall"

	seccomp "github.com/elastic/go-seccomp-bpf"
)

// childAttributes leaves the child no other process to signal.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
}

func setLimit(resource int, limit int64) error {
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: uint64(limit), Max: uint64(limit)})
}

// restrictCalls allows the use of open files, and what Go's runtime needs.
func restrictCalls() error {
	return seccomp.LoadFilter(seccomp.Filter{
		NoNewPrivs: true,
		Flag:       seccomp.FilterFlagTSync,
		Policy: seccomp.Policy{
			DefaultAction: seccomp.ActionErrno,
			Syscalls: []seccomp.SyscallGroup{{Action: seccomp.ActionAllow, Names: []string{
				"read", "pread64", "write", "close", "exit", "exit_group",
				"mmap", "munmap", "madvise", "clone", "futex", "sched_yield", "nanosleep", "clock_gettime", "restart_syscall",
				"getpid", "gettid", "tgkill", "sigaltstack", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn",
				"epoll_create1", "epoll_ctl", "epoll_pwait", "eventfd2", "getrandom",
			}}},
		},
	})
}
