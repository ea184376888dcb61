package freebsd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/internal/jail"
)

// openMountPoint makes and opens a folder of a tenant's, one name at a time, and follows no link.
func openMountPoint(root, at string) (*os.File, error) {
	names := strings.Split(at, "/")[1:]
	switch {
	case !path.IsAbs(at) || path.Clean(at) != at || at == "/":
		return nil, fmt.Errorf("%w: %q is not the clean path of a folder beneath /", hostdriver.ErrMountPoint, at)
	// To the host, /dev/fd holds the host's own descriptors, and .zfs mounts snapshots.
	case within(at, "/dev") || within(at, jail.GuestDir) || at == jail.RunDir || slices.Contains(names, ".zfs"):
		return nil, fmt.Errorf("%w: %s is the system's; choose another path", hostdriver.ErrMountPoint, at)
	}
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	folder, err := unix.Open(root, flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: root, Err: err}
	}
	for depth, name := range names {
		parent := folder
		folder, err = unix.Openat(parent, name, flags, 0)
		if errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdirat(parent, name, 0o755); err == nil || errors.Is(err, unix.EEXIST) {
				folder, err = unix.Openat(parent, name, flags, 0)
			}
			if err == nil {
				// The daemon's umask is not the tenant's. A bucket has no modes to change.
				_ = unix.Fchmod(folder, 0o755)
			}
		}
		_ = unix.Close(parent)
		if err != nil {
			// FreeBSD's answer for a link is EMLINK.
			if errors.Is(err, unix.EMLINK) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
				err = errors.New("it is a link or a file; remove it, or choose another path")
			}
			return nil, fmt.Errorf("%w: /%s: %w", hostdriver.ErrMountPoint, path.Join(names[:depth+1]...), err)
		}
	}
	return os.NewFile(uintptr(folder), at), nil
}

// descriptorDir is where a mount point has a name while it is being mounted on.
func (r *runtime) descriptorDir(id hostdriver.ID) string {
	return filepath.Join(volatileDir(r.config), "descriptors", string(id))
}

// mountOnOpen mounts on an open folder, through an fdescfs whose nodup makes each name lead to the very file.
func (r *runtime) mountOnOpen(id hostdriver.ID, folder *os.File, options kernel.Parameters) error {
	dir := r.descriptorDir(id)
	if err := errors.Join(r.hideDescriptors(id), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	err := r.mount(kernel.Parameters{}.String("fstype", "fdescfs").String("from", "fdescfs").Flag("nodup"), dir)
	if err == nil {
		r.config.Reached("show descriptors")
		err = r.mount(options, filepath.Join(dir, strconv.Itoa(int(folder.Fd()))))
	}
	return errors.Join(err, r.hideDescriptors(id))
}

// hideDescriptors is never left for later, since a program that walks into that fdescfs finds every folder that it has open.
func (r *runtime) hideDescriptors(id hostdriver.ID) error {
	dir, err := filepath.EvalSymlinks(r.descriptorDir(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = r.host.Unmount(dir, kernel.UnmountForce)
	}
	// EINVAL means that nothing is mounted there.
	if err != nil && !errors.Is(err, kernel.EINVAL) {
		return fmt.Errorf("unmounting %s: %w", dir, err)
	}
	return os.Remove(dir)
}
