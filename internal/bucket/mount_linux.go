package bucket

import "golang.org/x/sys/unix"

const (
	pointsDir = "/run/coppice-buckets"
	// HostFix is what mends a failure of CheckHost.
	HostFix = "apt-get install rclone fuse3 && modprobe fuse"

	memoryResource, mostMemory = unix.RLIMIT_DATA, 2 << 30
)

var hostPrograms = []string{"rclone", "fusermount3"}

// mounted asks only the kernel.
func mounted(point string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, point, unix.AT_STATX_DONT_SYNC|unix.AT_SYMLINK_NOFOLLOW, 0, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func unmount(point string) error { return unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }
