// Package ext reads ext2, ext3 and ext4 from an image that may be hostile. It is
// not offered to other programs.
//
// It exists because go-diskfs's reader never returns from some sparse files.
// It replays no journal and verifies no checksum.
package ext

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
)

const (
	superblockAt   = 1024
	superblockSize = 1024
	magicAt, magic = 0x38, 0xef53
	rootInode      = 2
)

// Features that a reader must know, and two that move the copies of the superblock.
const (
	featureRecover    = 0x4
	featureMetaGroups = 0x10
	feature64Bit      = 0x80
	// featuresRead adds filetype, extent, mmp, flex_bg, ea_inode, metadata_csum_seed, large_dir, inline_data, encrypt and casefold.
	featuresRead = featureMetaGroups | feature64Bit | 0x2 | 0x40 | 0x100 | 0x200 | 0x400 | 0x2000 | 0x4000 | 0x8000 | 0x10000 | 0x20000

	readOnlySparseSuper    = 0x1
	compatibleSparseSuper2 = 0x200
	stateErrors            = 0x2
)

// record is little-endian data, whose length its reader has checked.
type record []byte

func (r record) u16(at int) int64 { return int64(binary.LittleEndian.Uint16(r[at:])) }
func (r record) u32(at int) int64 { return int64(binary.LittleEndian.Uint32(r[at:])) }

func damaged(format string, args ...any) error {
	return fmt.Errorf("the file system is damaged (%s): repair it with `e2fsck -f`", fmt.Sprintf(format, args...))
}

// FS is an open file system.
type FS struct {
	image *io.SectionReader
	super record

	blockSize, blocks         int64
	inodeSize, inodesPerGroup int64
	descriptorSize            int64
	inodeTables               map[int64]int64
	// structureLeft is how many more blocks of folders and block maps may be read. A sound
	// file system uses each once, and a hostile one could lead to the same ones for ever.
	structureLeft int64
}

// Is reports whether an image starts as such a file system does.
func Is(image io.ReaderAt) bool {
	found := make(record, 2)
	_, err := image.ReadAt(found, superblockAt+magicAt)
	return err == nil && found.u16(0) == magic
}

// Open refuses a file system that it might read wrongly.
func Open(image *io.SectionReader) (*FS, error) {
	super := make(record, superblockSize)
	if _, err := image.ReadAt(super, superblockAt); err != nil {
		return nil, errors.New("the image ends within its first block: upload all of it")
	}
	f := &FS{
		image: image, super: super, blockSize: 1024 << min(super.u32(0x18), 7), blocks: super.u32(0x4),
		inodeSize: 128, inodesPerGroup: super.u32(0x28), descriptorSize: 32, inodeTables: map[int64]int64{},
	}
	if revision := super.u32(0x4c); revision > 0 {
		f.inodeSize = super.u16(0x58)
	}
	features := super.u32(0x60)
	if features&feature64Bit != 0 {
		f.blocks, f.descriptorSize = f.blocks|super.u32(0x150)<<32, super.u16(0xfe)
	}
	powerOfTwo := func(n, least, most int64) bool { return n >= least && n <= most && bits.OnesCount64(uint64(n)) == 1 }
	switch {
	case features&featureRecover != 0:
		return nil, errors.New("the file system was not unmounted, so its journal holds changes: apply them with `e2fsck -f`")
	case features&^featuresRead != 0:
		return nil, fmt.Errorf("the file system has features that cannot be read (%#x): copy its files into a new one with `mkfs.ext4 -d`", features&^featuresRead)
	case super.u16(0x3a)&stateErrors != 0:
		return nil, damaged("it is marked as having errors")
	case f.blockSize > 64<<10, f.blocks <= 0, f.inodesPerGroup == 0, !powerOfTwo(f.inodeSize, 128, f.blockSize), !powerOfTwo(f.descriptorSize, 32, 1024):
		return nil, damaged("its superblock has impossible sizes")
	case f.blocks > image.Size()/f.blockSize:
		return nil, fmt.Errorf("the image has %d bytes, and ends before its file system does: upload all of it", image.Size())
	}
	f.structureLeft = 2 * f.blocks
	return f, nil
}

// read returns size bytes from offset bytes after the start of a block.
func (f *FS) read(block, offset, size int64) (record, error) {
	if block <= 0 || block >= f.blocks || offset+size > (f.blocks-block)*f.blockSize {
		return nil, damaged("block %d is outside it", block)
	}
	data := make(record, size)
	_, err := f.image.ReadAt(data, block*f.blockSize+offset)
	return data, err
}

func (f *FS) readStructure(block int64) (record, error) {
	if f.structureLeft--; f.structureLeft < 0 {
		return nil, damaged("its folders or block maps share blocks")
	}
	return f.read(block, 0, f.blockSize)
}

func (f *FS) inodeTable(group int64) (int64, error) {
	if table, known := f.inodeTables[group]; known {
		return table, nil
	}
	perBlock := f.blockSize / f.descriptorSize
	index := group / perBlock
	block := superblockAt/f.blockSize + 1 + index
	// With meta_bg, each block of descriptors starts the first group that it describes.
	if first := index * perBlock; f.super.u32(0x60)&featureMetaGroups != 0 && index >= max(f.super.u32(0x104), 1) {
		if block = f.super.u32(0x14) + first*f.super.u32(0x20); f.hasSuperblock(first) {
			block++
		}
	}
	descriptor, err := f.read(block, group%perBlock*f.descriptorSize, f.descriptorSize)
	if err != nil {
		return 0, err
	}
	table := descriptor.u32(0x8)
	if f.descriptorSize >= 64 {
		table |= descriptor.u32(0x28) << 32
	}
	f.inodeTables[group] = table
	return table, nil
}

// hasSuperblock is for a group after the first.
func (f *FS) hasSuperblock(group int64) bool {
	if f.super.u32(0x5c)&compatibleSparseSuper2 != 0 {
		return group == f.super.u32(0x24c) || group == f.super.u32(0x250)
	}
	for _, base := range []int64{3, 5, 7} {
		power := int64(1)
		for power < group {
			power *= base
		}
		if power == group {
			return true
		}
	}
	return f.super.u32(0x64)&readOnlySparseSuper == 0
}
