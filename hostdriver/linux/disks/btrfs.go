//go:build linux

package disks

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// Requests and their arguments, from the kernel's linux/btrfs.h.
const (
	requestResize        = 0x50009403
	requestSubvolCreate  = 0x5000940e
	requestSubvolDestroy = 0x5000940f
	requestInodeLookup   = 0xd0009412
	requestStartSync     = 0x80089418
	requestInfo          = 0x8400941f
	requestQuotaControl  = 0xc0109428
	requestQgroupCreate  = 0x4010942a
	requestQgroupLimit   = 0x8030942b

	enableQuota       = 1
	enableSimpleQuota = 4
	limitReferenced   = 1
	subvolumeRootDir  = 256
)

type nameArgument struct {
	_    int64
	name [4088]byte
}

func ioctl[T any](dir string, request uintptr, argument *T) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: dir, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

func namedRequest(dir string, request uintptr, name string) error {
	var argument nameArgument
	copy(argument.name[:], name)
	return ioctl(dir, request, &argument)
}

// enableQuotas prefers simple quotas (Linux 6.7), whose cost does not grow with snapshots.
func enableQuotas(mount string) error {
	err := ioctl(mount, requestQuotaControl, &[2]uint64{enableSimpleQuota})
	if errors.Is(err, unix.EINVAL) {
		err = ioctl(mount, requestQuotaControl, &[2]uint64{enableQuota})
	}
	return err
}

func limitSubvolume(subvolume string, bytes int64) error {
	// Group 0 means the subvolume's own.
	return ioctl(subvolume, requestQgroupLimit, &[6]uint64{0, limitReferenced, uint64(bytes)})
}

func subvolumeID(subvolume string) (uint64, error) {
	lookup := struct {
		tree, object uint64
		_            [4080]byte
	}{object: subvolumeRootDir}
	err := ioctl(subvolume, requestInodeLookup, &lookup)
	return lookup.tree, err
}

func removeQgroup(mount string, id uint64) error {
	return ioctl(mount, requestQgroupCreate, &[2]uint64{0, id})
}

// startCommit begins to make new subvolumes durable, without flushing anyone's data.
func startCommit(mount string) error {
	return ioctl(mount, requestStartSync, new(uint64))
}

// subvolumeUsage counts committed bytes and those still on their way to the disk.
func subvolumeUsage(subvolume string) (int64, error) {
	id, err := subvolumeID(subvolume)
	if err != nil {
		return 0, err
	}
	var info struct {
		_    [2]uint64
		fsid uuid.UUID
		_    [992]byte
	}
	if err := ioctl(subvolume, requestInfo, &info); err != nil {
		return 0, err
	}
	var total int64
	for _, counter := range []string{"referenced", "rsv_data"} {
		text, err := os.ReadFile(fmt.Sprintf("/sys/fs/btrfs/%s/qgroups/0_%d/%s", info.fsid, id, counter))
		if err != nil {
			return 0, err
		}
		bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}
