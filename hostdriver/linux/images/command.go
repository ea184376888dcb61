//go:build linux

package images

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// runTied runs a command that dies with this process.
func runTied(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.WaitDelay = time.Second
	// The signal is sent when the starting thread ends, so the thread must outlive the command.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// runContained runs a build step in mount and PID namespaces of its own, so
// that its death takes all of its mounts and processes along.
func (b *build) runContained(ctx context.Context, env []string, argv ...string) error {
	// The shell stays as PID 1 and reaps orphans.
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `umask 022; "$@"; exit $?`, "sh"}, argv...)...)
	cmd.Dir = "/"
	cmd.Env = append(env, "LC_ALL=C.UTF-8", "HOME=/root")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Setsid: true}
	// After a crash, the next build waits until this one's processes have gone.
	cmd.ExtraFiles = []*os.File{b.lock}
	log := &buildLog{progress: b.progress}
	cmd.Stdout, cmd.Stderr = log, log
	if err := runTied(cmd); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fmt.Errorf("%s: %w\n%s", argv[0], err, log.explanation())
	}
	return nil
}
