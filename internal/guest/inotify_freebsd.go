package guest

import (
	"fmt"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From FreeBSD 15's sys/sys/syscall.h and specialfd.h.
const (
	sysSpecialFD         = 577
	sysInotifyAddWatchAt = 593
	sysInotifyRmWatch    = 594
	specialFDInotify     = 2
)

func openInotify() (int, io.ReadCloser, error) {
	flags := int32(unix.O_CLOEXEC | unix.O_NONBLOCK)
	fd, _, errno := unix.Syscall(sysSpecialFD, specialFDInotify, uintptr(unsafe.Pointer(&flags)), unsafe.Sizeof(flags))
	if errno != 0 {
		return 0, nil, fmt.Errorf("opening inotify, which needs FreeBSD 15: %w", errno)
	}
	queue, err := newPolledReader(int(fd))
	return int(fd), queue, err
}

func addInotifyWatch(fd int, path string, mask uint32) (int32, error) {
	text, err := unix.BytePtrFromString(path)
	if err != nil {
		return 0, err
	}
	from := unix.AT_FDCWD
	watch, _, errno := unix.Syscall6(sysInotifyAddWatchAt, uintptr(fd), uintptr(from), uintptr(unsafe.Pointer(text)), uintptr(mask), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int32(watch), nil
}

func removeInotifyWatch(fd int, watch int32) {
	_, _, _ = unix.Syscall(sysInotifyRmWatch, uintptr(fd), uintptr(watch), 0)
}
