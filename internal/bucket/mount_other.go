//go:build !linux

package bucket

import (
	"slices"

	"golang.org/x/sys/unix"
)

const (
	pointsDir = "/var/run/coppice-buckets"
	// HostFix is what mends a failure of CheckHost.
	HostFix = "pkg install rclone && kldload -n fusefs && sysrc kld_list+=fusefs"

	// Here only the limit of address space covers a Go heap. It includes over 1 GiB that is never touched.
	memoryResource, mostMemory = unix.RLIMIT_AS, 7 << 29
)

var hostPrograms = []string{"rclone", "mount_fusefs"}

// mounted asks only the kernel.
func mounted(point string) bool {
	const arrivals = 64
	count, _ := unix.Getfsstat(nil, unix.MNT_NOWAIT)
	mounts := make([]unix.Statfs_t, max(count, 0)+arrivals)
	count, err := unix.Getfsstat(mounts, unix.MNT_NOWAIT)
	return err == nil && slices.ContainsFunc(mounts[:count], func(mount unix.Statfs_t) bool {
		return unix.ByteSliceToString(mount.Mntonname[:]) == point
	})
}

func unmount(point string) error { return unix.Unmount(point, unix.MNT_FORCE) }
