//go:build linux

package linux

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/console"
	"coppice.dev/coppice/hostdriver/linux/cgroup"
)

// instance is a handle on a running agent.
type instance struct {
	runtime *runtime
	id      hostdriver.ID
	pid     int
	pidfd   *os.File
	group   cgroup.Group
	done    chan struct{}

	consoleMu sync.Mutex
	// console is nil for an adopted instance.
	console *os.File

	// changing is held to freeze, thaw, mount and unmount.
	changing sync.Mutex
}

// track takes over pidfd and watches for the agent's end.
func (r *runtime) track(id hostdriver.ID, pid, pidfd int, group cgroup.Group, streams *os.File) *instance {
	// Non-blocking, it waits in Go's poller and holds no thread.
	_ = unix.SetNonblock(pidfd, true)
	i := &instance{
		runtime: r, id: id, pid: pid, group: group, console: streams,
		pidfd: os.NewFile(uintptr(pidfd), "agent"), done: make(chan struct{}),
	}
	r.mu.Lock()
	r.handles[id] = i
	r.mu.Unlock()
	go i.awaitEnd()
	return i
}

func (i *instance) awaitEnd() {
	raw, err := i.pidfd.SyscallConn()
	if err == nil {
		err = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if ready <= 0 {
				return false
			}
			// An adopted agent is another process's to reap, and this fails.
			_ = unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED|unix.WNOHANG, nil)
			return true
		})
	}
	if err != nil {
		// The driver was closed, and the agent lives on.
		return
	}
	i.logLastWords()
	i.runtime.mu.Lock()
	delete(i.runtime.handles, i.id)
	i.runtime.mu.Unlock()
	i.abandon()
	close(i.done)
}

func (i *instance) logLastWords() {
	if i.console == nil {
		return
	}
	// Waits for boot, which reads a failed start's message itself.
	i.consoleMu.Lock()
	defer i.consoleMu.Unlock()
	_ = i.console.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if text, _ := io.ReadAll(io.LimitReader(i.console, console.MaxBytes)); len(text) > 0 {
		slog.Warn("an agent ended with a message", "instance", i.id, "message", string(text))
	}
}

func (i *instance) abandon() {
	_, _ = i.pidfd.Close(), i.console.Close()
}

// withPidfd fails if the agent has ended. Unlike its number, the descriptor cannot come to mean another process.
func (i *instance) withPidfd(call func(pidfd int) error) error {
	raw, err := i.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Control(func(fd uintptr) { result = call(int(fd)) })
	return errors.Join(err, result)
}

func (i *instance) signal(signal unix.Signal) error {
	return i.withPidfd(func(pidfd int) error { return unix.PidfdSendSignal(pidfd, signal, nil, 0) })
}

func (i *instance) kill() {
	_ = i.signal(unix.SIGKILL)
}

func (i *instance) ended() bool {
	return i.signal(0) != nil
}

// enterMounts moves the calling thread, for good, to the sandbox's root.
func (i *instance) enterMounts() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	unix.Umask(0o022)
	if err := i.withPidfd(func(pidfd int) error { return unix.Setns(pidfd, unix.CLONE_NEWNS) }); err != nil {
		return fmt.Errorf("entering the sandbox's mount namespace: %w", err)
	}
	return nil
}

// rootID is the host's id for the sandbox's root.
func (i *instance) rootID() (int, error) {
	mapping, err := os.ReadFile(procPath(i.pid, "uid_map"))
	if err != nil {
		return 0, err
	}
	var inside, outside int
	_, err = fmt.Sscan(string(mapping), &inside, &outside)
	return outside, err
}

func (i *instance) Dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", i.runtime.socketPath(i.id))
}

func (i *instance) Done() <-chan struct{} {
	return i.done
}

func (i *instance) Stack() hostdriver.Stack {
	return hostdriver.Stack(i.pid)
}

func (i *instance) SetLimits(_ context.Context, limits hostdriver.Limits) error {
	err := resizeSharedMemory(i.pid, sharedMemorySize(limits))
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("/dev/shm holds over half of the new limit: %w", hostdriver.ErrMemoryInUse)
	}
	if err != nil {
		return fmt.Errorf("resizing /dev/shm: %w", err)
	}
	return i.group.SetLimits(limits)
}

func (i *instance) Usage(context.Context) (hostdriver.Usage, error) {
	return i.group.Usage()
}

func (i *instance) Freeze(ctx context.Context) error {
	i.changing.Lock()
	defer i.changing.Unlock()
	if err := i.group.Freeze(ctx); err != nil {
		return err
	}
	i.runtime.config.Reached("freeze cgroup")
	return nil
}

func (i *instance) Thaw(context.Context) error {
	i.changing.Lock()
	defer i.changing.Unlock()
	if err := i.group.Thaw(); err != nil {
		return err
	}
	i.runtime.config.Reached("thaw cgroup")
	return nil
}
