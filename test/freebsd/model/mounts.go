//go:build linux

package model

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// mountFlags are the options of vfs_donmount in sys/kern/vfs_mount.c that Linux has too.
var mountFlags = map[string]uintptr{"ro": unix.MS_RDONLY, "rdonly": unix.MS_RDONLY, "rw": 0, "nosuid": unix.MS_NOSUID, "noexec": unix.MS_NOEXEC, "noatime": unix.MS_NOATIME}

// fileSystem is a type of mount. One that filters refuses options that it does not know, through vfs_filteropt.
type fileSystem struct {
	modelled, unmodelled string
	filters              bool
	mount                func(h *Host, o options, at string, flags uintptr) (from string, err error)
}

// From each one's sys/fs/*/*_vfsops.c.
var fileSystems = map[string]fileSystem{
	"devfs":   {"ruleset", "export", true, (*Host).mountDevfs},
	"tmpfs":   {"size inodes mode uid gid", "easize maxfilesize export union nonc nomtime pgread", true, (*Host).mountTmpfs},
	"fdescfs": {"nodup", "", false, (*Host).mountFdescfs},
	"nullfs":  {"target nounixbypass", "", false, (*Host).mountNullfs},
}

// Nmount follows vfs_donmount. Mounts stack, and both paths' links are followed.
func (h *Host) Nmount(iovecs [][]byte, flags int) (err error) {
	h.mu.Lock()
	defer h.leave(&err)
	o, err := readOptions(iovecs)
	if err != nil || len(iovecs) < 4 {
		return kernel.EINVAL
	}
	kind, kindOK := text(o.values["fstype"])
	path, pathOK := text(o.values["fspath"])
	system, known := fileSystems[kind]
	switch {
	case !kindOK:
		return o.refuse(kernel.EINVAL, "Invalid fstype")
	case !pathOK:
		return o.refuse(kernel.EINVAL, "Invalid fspath")
	case len(kind) >= 16 || len(path) >= maxPathBytes:
		return kernel.ENAMETOOLONG
	case flags != 0 || hasWord("zfs ufs procfs linprocfs linsysfs unionfs mqueuefs nfs fusefs cd9660 msdosfs", kind):
		return notModelled("nmount of %s with the flags %#x", kind, flags)
	case !known:
		return o.refuse(kernel.EINVAL, "Invalid fstype")
	}
	var linuxFlags uintptr
	for _, name := range o.names {
		flag, isFlag := mountFlags[name]
		linuxFlags |= flag
		switch {
		case isFlag || hasWord("fstype fspath from errmsg "+system.modelled, name):
		case !system.filters || hasWord("update async sync force nosymfollow nocover emptydir suid exec atime "+system.unmodelled, name):
			return notModelled("the option %s of %s", name, kind)
		default:
			return o.refuse(kernel.EINVAL, "mount option <%s> is unknown", name)
		}
	}
	point, on, err := h.lookUp(path)
	if err != nil {
		return err
	}
	defer func() { _ = point.Close() }()
	// vfs_getnewfsid in sys/kern/vfs_subr.c.
	h.lastMount++
	o.made = &mount{Mount: kernel.Mount{Type: kind, On: on, ID: [2]int32{-0x7fff0100 + h.lastMount, 41}}, nodup: o.has("nodup")}
	at := on
	if kind == "nullfs" {
		at = descriptorPath(int(point.Fd()))
	}
	if o.made.From, err = system.mount(h, o, at, linuxFlags); err == nil && o.made.root == nil {
		o.made.root, err = os.OpenFile(at, unix.O_PATH, 0)
	}
	if err != nil {
		return errnoOf(err)
	}
	h.mounts = append(h.mounts, o.made)
	return nil
}

func hasWord(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

// mountTmpfs takes its numbers as text, and the mode in octal. Without a size it may take all memory (tmpfs(4)).
func (h *Host) mountTmpfs(o options, at string, flags uintptr) (string, error) {
	var covered unix.Stat_t
	if err := unix.Stat(at, &covered); err != nil {
		return "", err
	}
	data := fmt.Sprintf("mode=%o,uid=%d,gid=%d", covered.Mode&0o7777, covered.Uid, covered.Gid)
	for name, linuxName := range map[string]string{"size": "size", "inodes": "nr_inodes", "mode": "mode", "uid": "uid", "gid": "gid"} {
		if !o.has(name) {
			continue
		}
		number, terminated := text(o.values[name])
		if _, err := strconv.ParseUint(strings.TrimRight(number, "kmg"), 10, 63); err != nil || !terminated {
			// FreeBSD would go on as if it had not been given.
			return "", notModelled("tmpfs's %s of %q", name, o.values[name])
		}
		data += "," + linuxName + "=" + number
	}
	return "tmpfs", unix.Mount("tmpfs", at, "tmpfs", flags, data)
}

// mountFdescfs shows each process its own descriptors (fdescfs(4)).
func (h *Host) mountFdescfs(_ options, at string, flags uintptr) (string, error) {
	return "fdescfs", mountSynthetic(at, flags, func() (err error) {
		for fd := range 256 {
			err = errors.Join(err, os.Symlink("/proc/self/fd/"+strconv.Itoa(fd), filepath.Join(at, strconv.Itoa(fd))))
		}
		return err
	})
}

// mountSynthetic makes a file system in which nobody else can make a file.
func mountSynthetic(at string, flags uintptr, fill func() error) error {
	if err := unix.Mount("tmpfs", at, "tmpfs", 0, "mode=555,size=64k"); err != nil {
		return err
	}
	return errors.Join(fill(), unix.Mount("", at, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|flags, ""))
}

// mountNullfs prefers from to target. It is listed with its source as that was spelt, and leaves out the mounts beneath that.
// Only in devfs is a device's file a device. The flags are set first, or a running guest would not get them.
func (h *Host) mountNullfs(o options, at string, flags uintptr) (string, error) {
	source, terminated := text(o.values["target"])
	if o.has("from") {
		source, terminated = text(o.values["from"])
	}
	if !terminated {
		return "", kernel.EINVAL
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(tree) }()
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	for flag, attribute := range map[uintptr]uint64{unix.MS_RDONLY: unix.MOUNT_ATTR_RDONLY, unix.MS_NOSUID: unix.MOUNT_ATTR_NOSUID, unix.MS_NOEXEC: unix.MOUNT_ATTR_NOEXEC} {
		if flags&flag != 0 {
			attributes.Attr_set |= attribute
		}
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return "", err
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return "", err
	}
	o.made.root, err = os.OpenFile(descriptorPath(tree), unix.O_PATH, 0)
	return source, err
}
