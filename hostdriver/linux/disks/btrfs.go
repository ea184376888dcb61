//go:build linux

package disks

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// Requests and their arguments, from the kernel's linux/btrfs.h.
const (
	requestSnapshot      = 0x50009401
	requestSync          = 0x9408
	requestTreeSearch    = 0xd0009411
	requestWaitSync      = 0x40089416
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
	limitExclusive    = 2
	// unlimited takes a limit away.
	unlimited        = -1
	subvolumeRootDir = 256
)

type nameArgument struct {
	fd   int64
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
	return limitQgroup(subvolume, 0, bytes, unlimited)
}

func limitQgroup(dir string, id uint64, referenced, exclusive int64) error {
	return ioctl(dir, requestQgroupLimit, &[6]uint64{id, limitReferenced | limitExclusive, uint64(referenced), uint64(exclusive)})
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

// commit makes names and subvolumes durable, without flushing anyone's data.
func commit(mount string) error {
	var transaction uint64
	if err := ioctl(mount, requestStartSync, &transaction); err != nil {
		return err
	}
	return ioctl(mount, requestWaitSync, &transaction)
}

// flush makes everyone's data durable, and wakes the thread that frees deleted subvolumes.
func flush(mount string) error {
	return ioctl(mount, requestSync, new(uint64))
}

// writeBack sends every finished write to the disk. btrfs's own flushes, a snapshot's
// among them, pass over a page that is being written again, with all that it held before.
func writeBack(mount string) error {
	dir, err := os.Open(mount)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

// snapshotSubvolume flushes the source's data and copies it. The target's folder is locked until the commit ends.
func snapshotSubvolume(source, target string) error {
	dir, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	argument := nameArgument{fd: int64(dir.Fd())}
	copy(argument.name[:], filepath.Base(target))
	return ioctl(filepath.Dir(target), requestSnapshot, &argument)
}

// life is how far a subvolume is on its way out.
type life int

const (
	alive life = iota
	// dying is deleted, but still open somewhere or not yet freed.
	dying
	gone
)

// subvolumeLife sees a deletion only once it has been committed.
func subvolumeLife(mount string, id uint64) (life, error) {
	const rootTree, rootItem, referencesOffset = 1, 132, 216
	search := struct {
		tree, minObject, maxObject, minOffset, maxOffset, minTransaction, maxTransaction uint64
		minType, maxType, count                                                          uint32
		_                                                                                [36]byte
		header                                                                           [32]byte
		item                                                                             [3960]byte
	}{
		tree: rootTree, minObject: id, maxObject: id, maxOffset: math.MaxUint64, maxTransaction: math.MaxUint64,
		minType: rootItem, maxType: rootItem, count: 1,
	}
	switch err := ioctl(mount, requestTreeSearch, &search); {
	case err != nil:
		return alive, err
	case search.count == 0:
		return gone, nil
	case binary.LittleEndian.Uint32(search.item[referencesOffset:]) == 0:
		return dying, nil
	}
	return alive, nil
}

// qgroupsDir is where sysfs shows the file system's quota groups.
func qgroupsDir(mount string) (string, error) {
	var info struct {
		_    [2]uint64
		fsid uuid.UUID
		_    [992]byte
	}
	err := ioctl(mount, requestInfo, &info)
	return fmt.Sprintf("/sys/fs/btrfs/%s/qgroups", info.fsid), err
}
