//go:build linux

package disks

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	blockSize      = 4096
	attachAttempts = 32
)

// openLoop returns the loop device of a file. One that is attached already must
// be reused: sandboxes may be running on it, and a second mount would corrupt it.
// The device detaches itself once nothing has it open or mounted.
func openLoop(path string) (*os.File, error) {
	backing, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = backing.Close() }()
	if device, err := findLoop(backing); device != nil || err != nil {
		return device, err
	}
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	for range attachAttempts {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("finding a free loop device: %w", err)
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		// Direct I/O keeps each block from being cached twice.
		err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{
			Fd:   uint32(backing.Fd()),
			Size: blockSize,
			Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO},
		})
		if err == nil {
			return device, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) {
			return nil, fmt.Errorf("attaching %s: %w", path, err)
		}
	}
	return nil, errors.New("other programs took each free loop device first")
}

// findLoop opens only devices whose file has the same name, and then compares inodes.
func findLoop(backing *os.File) (*os.File, error) {
	var want unix.Stat_t
	if err := unix.Fstat(int(backing.Fd()), &want); err != nil {
		return nil, err
	}
	attached, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	if err != nil {
		return nil, err
	}
	for _, entry := range attached {
		if name, _ := os.ReadFile(entry); !strings.Contains(string(name), filepath.Base(backing.Name())) {
			continue
		}
		device, err := os.OpenFile("/dev/"+filepath.Base(filepath.Dir(filepath.Dir(entry))), os.O_RDWR, 0)
		if errors.Is(err, unix.ENXIO) {
			// It is detaching.
			continue
		}
		if err != nil {
			return nil, err
		}
		if got, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err == nil && got.Device == want.Dev && got.Inode == want.Ino {
			return device, nil
		}
		_ = device.Close()
	}
	return nil, nil
}
