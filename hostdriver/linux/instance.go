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

func (i *instance) kill() {
	// Both calls fail only when the agent has already ended.
	if raw, err := i.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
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
