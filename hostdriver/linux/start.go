//go:build linux

package linux

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/console"
	"coppice.dev/coppice/hostdriver/linux/osthread"
	"coppice.dev/coppice/internal/container"
)

const listenBacklog = 1024

// Start forks the guest and mounts its root while its runtime starts.
func (r *runtime) Start(ctx context.Context, spec hostdriver.Spec) (hostdriver.Instance, error) {
	root := hostRoot(spec.Slot)
	group := r.current.Cgroup.Child(string(spec.ID))
	if err := group.CreateSandbox(root, spec.Limits); err != nil {
		return nil, err
	}
	r.config.Reached("create cgroup")

	var passed []int
	closePassed := func() {
		for _, fd := range passed {
			_ = unix.Close(fd)
		}
		passed = nil
	}
	defer closePassed()
	listener, err := r.listen(spec.ID)
	if err != nil {
		return nil, err
	}
	passed = append(passed, listener)
	r.config.Reached("create socket")
	streams, guestEnd, err := console.Pair()
	if err != nil {
		return nil, err
	}
	passed = append(passed, guestEnd)
	files := []uintptr{uintptr(guestEnd), uintptr(guestEnd), uintptr(guestEnd), uintptr(listener), r.guest.Fd()}

	takeRoomBack, err := r.disks.LendRoom(spec.Disk)
	if err != nil {
		_ = streams.Close()
		return nil, err
	}
	var started *instance
	err = osthread.Disposable(func() error {
		for _, dir := range group.CommandDirs() {
			fd, err := detach(dir)
			if err != nil {
				return err
			}
			passed, files = append(passed, fd), append(files, uintptr(fd))
		}
		if err := becomeSandboxRoot(root); err != nil {
			return err
		}
		pid, pidfd, err := forkGuest(files, r.own, group)
		if err != nil {
			return err
		}
		defer func() { started = r.track(spec.ID, pid, pidfd, group, streams) }()
		r.config.Reached("fork guest")
		if err := mapIDs(pid, root); err != nil {
			return err
		}
		if err := mountRoot(pid, pidfd, spec.Disk); err != nil {
			return err
		}
		return tieSegmentsToProcesses(pidfd)
	})
	err = errors.Join(err, takeRoomBack())
	closePassed()
	if started == nil {
		_ = streams.Close()
	}
	if err != nil {
		return nil, err
	}
	r.config.Reached("mount root")

	if err := started.boot(ctx, container.Boot{
		Root:           stagedRoot,
		Nameserver:     spec.Nameserver.String(),
		SharedMemory:   sharedMemorySize(spec.Limits),
		Cgroups:        len(group.CommandDirs()),
		UnifiedCgroups: group.Unified(),
		Seccomp:        r.filter,
	}); err != nil {
		return nil, err
	}
	r.config.Reached("boot guest")
	return started, nil
}

// socketPath goes through a descriptor, since a socket's path holds only 107 bytes.
func (r *runtime) socketPath(id hostdriver.ID) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", r.sockets.Fd(), id)
}

// listen makes the agent's socket outside the sandbox, where no tenant can replace it.
func (r *runtime) listen(id hostdriver.ID) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: r.socketPath(id)}); err == nil {
		err = unix.Listen(fd, listenBacklog)
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, fmt.Errorf("making the agent's socket: %w", err)
	}
	return fd, nil
}

func (i *instance) boot(ctx context.Context, boot container.Boot) error {
	i.consoleMu.Lock()
	defer i.consoleMu.Unlock()
	return console.Boot(ctx, i.console, boot, container.Ready)
}
