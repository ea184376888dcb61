package zfs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// mounted reports whether a file system has its top at path.
func mounted(path string) bool {
	var own, parent unix.Stat_t
	return unix.Lstat(path, &own) == nil && unix.Lstat(filepath.Dir(path), &parent) == nil && own.Dev != parent.Dev
}

// mount mounts a dataset unless it is, and reports whether it did.
func mount(ctx context.Context, dataset, path string) (bool, error) {
	if mounted(path) {
		return false, nil
	}
	_, err := run(ctx, "zfs", "mount", dataset)
	switch {
	case mounted(path):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("mounting %s at %s: %w", dataset, path, err)
	}
	return false, fmt.Errorf("%s was not mounted at %s: import its pool with no altroot, and run: zfs get mountpoint %[1]s", dataset, path)
}

// unmount unmounts a dataset if it is mounted.
func unmount(ctx context.Context, dataset, path string) error {
	return whileBusy(ctx, func(force bool) (err error) {
		switch {
		case !mounted(path):
		case force:
			_, err = run(ctx, "zfs", "unmount", "-f", dataset)
		default:
			_, err = run(ctx, "zfs", "unmount", dataset)
		}
		return err
	})
}

// space is what statfs(2) says of a file system. On ZFS, free heeds every quota above it, and both trail writes by seconds.
type space struct{ held, free int64 }

func spaceAt(path string) (space, error) {
	var stats unix.Statfs_t
	if err := unix.Statfs(path, &stats); err != nil {
		return space{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := int64(stats.Bsize)
	return space{held: int64(stats.Blocks-stats.Bfree) * block, free: max(int64(stats.Bavail), 0) * block}, nil
}

// mountedSpace keeps the file system beneath a lost mount from answering for it.
func mountedSpace(path string) (space, error) {
	if !mounted(path) {
		return space{}, fmt.Errorf("%s is not mounted", path)
	}
	return spaceAt(path)
}
