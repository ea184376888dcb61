//go:build linux

package linux

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/disks"
)

// The root is put together under staging, in the sandbox's own mount namespace,
// so the daemon's never holds a mount for a sandbox.
const (
	staging    = "/run"
	stagedRoot = staging + "/root"
)

// mountRoot mounts the overlay at stagedRoot for the guest with this pid. Both
// layers are id-mapped, so disks hold unshifted ids and work under any slot.
// It leaves the calling thread in the guest's mount namespace.
func mountRoot(pid, pidfd int, disk hostdriver.Disk) error {
	users, err := os.Open(procPath(pid, "ns/user"))
	if err != nil {
		return err
	}
	defer func() { _ = users.Close() }()
	layers := map[string]int{}
	for target, source := range map[string]string{staging + "/image": disk.ImagePath, staging + "/disk": disk.Path} {
		layer, err := detach(source)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(layer) }()
		mapped := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users.Fd()), Propagation: unix.MS_PRIVATE}
		if err := unix.MountSetattr(layer, "", unix.AT_EMPTY_PATH, mapped); err != nil {
			return fmt.Errorf("mapping the ids of %s, which must be on ext4, XFS or btrfs: %w", source, err)
		}
		layers[target] = layer
	}

	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	unix.Umask(0o022)
	if err := unix.Setns(pidfd, unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("entering the sandbox's mount namespace: %w", err)
	}
	if err := unix.Mount("tmpfs", staging, "tmpfs", 0, "size=16k"); err != nil {
		return fmt.Errorf("mounting %s: %w", staging, err)
	}
	for target, layer := range layers {
		if err := os.Mkdir(target, 0o755); err != nil {
			return err
		}
		if err := unix.MoveMount(layer, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return fmt.Errorf("mounting %s: %w", target, err)
		}
	}
	if err := os.Mkdir(stagedRoot, 0o755); err != nil {
		return err
	}
	// Spelt out, because the kernel's defaults vary and these decide what a disk holds.
	const options = "lowerdir=" + staging + "/image,upperdir=" + staging + "/disk/" + disks.UpperDir +
		",workdir=" + staging + "/disk/" + disks.WorkDir + ",index=off,metacopy=off,redirect_dir=on"
	if err := unix.Mount("overlay", stagedRoot, "overlay", unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mounting the overlay: %w", err)
	}
	return nil
}

// detach binds a folder nowhere. No path leads out of the result, not even "..".
func detach(dir string) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return 0, &os.PathError{Op: "bind", Path: dir, Err: err}
	}
	return fd, nil
}

// sharedMemorySize leaves half the memory to processes, however full /dev/shm is.
func sharedMemorySize(limits hostdriver.Limits) int64 {
	return limits.Memory / 2
}

// resizeSharedMemory follows a changed memory limit.
func resizeSharedMemory(pid int, size int64) error {
	root, err := os.OpenFile(procPath(pid, "root"), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	dir, err := unix.Openat2(int(root.Fd()), "dev/shm", &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(dir) }()
	context, err := unix.Fspick(dir, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(context) }()
	if err := unix.FsconfigSetString(context, "size", strconv.FormatInt(size, 10)); err != nil {
		return err
	}
	return unix.FsconfigReconfigure(context)
}
