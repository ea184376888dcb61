// Package confine runs the daemon's own program as a child that can only read, compute and
// write, for libraries that were not written for hostile input. It is not offered to other programs.
package confine

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
)

const (
	nobody = 65534
	// addressSpace includes more than 1 GiB that Go reserves and never touches.
	addressSpace = 3 << 30
)

// Command prepares this program under another name, on seeing which it must call Self.
func Command(ctx context.Context, name string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	child := exec.CommandContext(ctx, self)
	child.Args, child.Env, child.Dir = []string{name}, []string{"GOMAXPROCS=1", "GOTRACEBACK=none"}, "/"
	child.SysProcAttr = childAttributes()
	return child, nil
}

// Self leaves this process its open files, bounded memory and so many seconds of processor time.
// It is the child's own work, since nobody may be unable to reach the program.
func Self(seconds int64) error {
	if err := errors.Join(
		setLimit(syscall.RLIMIT_AS, addressSpace), setLimit(syscall.RLIMIT_CPU, seconds),
		setLimit(syscall.RLIMIT_FSIZE, 0), setLimit(syscall.RLIMIT_CORE, 0),
		syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody),
	); err != nil {
		return err
	}
	return restrictCalls()
}
