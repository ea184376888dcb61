package confine

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func childAttributes() *syscall.SysProcAttr { return nil }

func setLimit(resource int, limit int64) error {
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: limit})
}

// restrictCalls leaves the child its open files, and no way to name another file, address or process.
func restrictCalls() error { return unix.CapEnter() }
