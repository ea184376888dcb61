package ext

import (
	"errors"
	"time"
)

// The kinds of Inode that hold something. The others are devices and sockets.
const (
	FIFO    = 0o010000
	Folder  = 0o040000
	File    = 0o100000
	Symlink = 0o120000
)

const (
	flagEncrypted = 0x800
	flagExtents   = 0x80000
	flagInline    = 0x10000000

	// An inode has 60 bytes for the start of its block map, or for short contents.
	mapAt, mapSize = 0x28, 60
	smallInodeSize = 128
	longestTarget  = 4095
)

// Inode is a file of any kind.
type Inode struct {
	Number int64
	// Kind and Mode are the two parts of st_mode.
	Kind, Mode int64
	UID, GID   int
	Size       int64
	Links      int64
	Modified   time.Time

	fs  *FS
	raw record
}

// Root is the top folder.
func (f *FS) Root() (*Inode, error) {
	root, err := f.Inode(rootInode)
	if err == nil && root.Kind != Folder {
		return nil, damaged("its root is not a folder")
	}
	return root, err
}

// Inode reads the inode that a folder's entry names.
func (f *FS) Inode(number int64) (*Inode, error) {
	if number < 1 || number > f.super.u32(0x0) {
		return nil, damaged("there is no inode %d", number)
	}
	table, err := f.inodeTable((number - 1) / f.inodesPerGroup)
	if err != nil {
		return nil, err
	}
	raw, err := f.read(table, (number-1)%f.inodesPerGroup*f.inodeSize, f.inodeSize)
	if err != nil {
		return nil, err
	}
	i := &Inode{
		Number: number, Kind: raw.u16(0x0) &^ 0o7777, Mode: raw.u16(0x0) & 0o7777, Links: raw.u16(0x1a),
		UID: int(raw.u16(0x2) | raw.u16(0x78)<<16), GID: int(raw.u16(0x18) | raw.u16(0x7a)<<16),
		Size: raw.u32(0x4) | raw.u32(0x6c)<<32, fs: f, raw: raw,
	}
	seconds, extra := int64(int32(raw.u32(0x10))), int64(0)
	if i.fieldsEnd() >= 0x8c {
		extra = raw.u32(0x88)
	}
	i.Modified = time.Unix(seconds+(extra&3)<<32, extra>>2)
	switch {
	case i.Kind == 0, i.Links == 0, i.Size < 0, i.Size > f.blockSize<<32:
		return nil, damaged("inode %d is not in use, or has an impossible size", number)
	case i.has(flagEncrypted):
		return nil, errors.New("it is encrypted: copy the files into a new image with `mkfs.ext4 -d`")
	}
	return i, nil
}

func (i *Inode) has(flag int64) bool { return i.raw.u32(0x20)&flag != 0 }

// fieldsEnd is where a large inode's room for attributes starts.
func (i *Inode) fieldsEnd() int {
	if len(i.raw) == smallInodeSize {
		return smallInodeSize
	}
	return min(smallInodeSize+int(i.raw.u16(0x80)), len(i.raw))
}

// Target is where a symbolic link leads.
func (i *Inode) Target() (string, error) {
	if i.Size == 0 || i.Size > longestTarget {
		return "", damaged("a link has %d bytes", i.Size)
	}
	if i.Size < mapSize {
		return string(i.raw[mapAt:][:i.Size]), nil
	}
	target, err := i.whole()
	return string(target), err
}

// whole is for an inode whose size the caller has bounded.
func (i *Inode) whole() ([]byte, error) {
	extents, err := i.Extents()
	if err != nil {
		return nil, err
	}
	contents := make([]byte, i.Size)
	for _, extent := range extents {
		if _, err := extent.from.ReadAt(contents[extent.Offset:][:extent.Length], extent.at); err != nil {
			return nil, err
		}
	}
	return contents, nil
}
