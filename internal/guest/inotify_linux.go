package guest

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func openInotify() (int, io.ReadCloser, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return 0, nil, err
	}
	return fd, os.NewFile(uintptr(fd), "inotify"), nil
}

func addInotifyWatch(fd int, path string, mask uint32) (int32, error) {
	watch, err := unix.InotifyAddWatch(fd, path, mask)
	return int32(watch), err
}

func removeInotifyWatch(fd int, watch int32) { _, _ = unix.InotifyRmWatch(fd, uint32(watch)) }
