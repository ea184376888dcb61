package ext

import (
	"bytes"
	"fmt"
	"io"
	"slices"
)

const (
	extentMagic = 0xf30a
	// nodeEntry is the size of a tree node's header, and of each entry.
	nodeEntry   = 12
	deepestTree = 5
	// longestWritten is the most blocks in an extent. A length beyond it marks blocks that read as zeros.
	longestWritten = 1 << 15
	directBlocks   = 12
	maxExtents     = 2 << 20
)

// Extent is a run of a file's bytes. What no extent covers reads as zeros.
type Extent struct {
	Offset, Length int64

	from io.ReaderAt
	at   int64
}

// Reader returns the extent's bytes.
func (e Extent) Reader() io.Reader { return io.NewSectionReader(e.from, e.at, e.Length) }

// Extents returns a file's contents in order. None overlaps another, or passes the file's size.
func (i *Inode) Extents() ([]Extent, error) {
	start := i.raw[mapAt : mapAt+mapSize]
	m := &blockMap{FS: i.fs, size: i.Size}
	var err error
	switch {
	case i.Size == 0:
	case i.has(flagInline):
		var rest []byte
		rest, err = i.inlineRest()
		data := slices.Concat([]byte(start), rest)
		m.extents = []Extent{{Length: min(int64(len(data)), i.Size), from: bytes.NewReader(data)}}
	case i.has(flagExtents):
		err = m.addTree(start, min(start.u16(6), deepestTree))
	default:
		err = m.addPointers(start[:4*directBlocks], 0)
		for depth := 1; depth <= 3 && err == nil; depth++ {
			err = m.addPointers(start[4*(directBlocks+depth-1):][:4], depth)
		}
	}
	return m.extents, err
}

// blockMap gathers one file's extents.
type blockMap struct {
	*FS
	size    int64
	extents []Extent
	// next is the first of the file's blocks that has not been met.
	next int64
}

// add puts count of the image's blocks next in the file.
func (m *blockMap) add(block, count int64) error {
	if block <= 0 || block+count > m.blocks {
		return damaged("block %d is outside it", block)
	}
	offset := m.next * m.blockSize
	extent := Extent{Offset: offset, Length: min(count*m.blockSize, m.size-offset), from: m.image, at: block * m.blockSize}
	if extent.Length <= 0 {
		return nil
	}
	if n := len(m.extents); n > 0 {
		if last := &m.extents[n-1]; last.Offset+last.Length == offset && last.at+last.Length == extent.at {
			last.Length += extent.Length
			return nil
		}
	}
	if len(m.extents) == maxExtents {
		return fmt.Errorf("it is in more than %d pieces: copy the files into a new image with `mkfs.ext4 -d`", maxExtents)
	}
	m.extents = append(m.extents, extent)
	return nil
}

// addTree follows ext4's tree of extents.
func (m *blockMap) addTree(node record, depth int64) error {
	end := nodeEntry * (1 + int(node.u16(2)))
	if node.u16(0) != extentMagic || node.u16(6) != depth || end > len(node) {
		return damaged("a tree of extents has a bad node")
	}
	for entry := range slices.Chunk(node[nodeEntry:end], nodeEntry) {
		if depth > 0 {
			child, err := m.readStructure(entry.u32(4) | entry.u16(8)<<32)
			if err == nil {
				err = m.addTree(child, depth-1)
			}
			if err != nil {
				return err
			}
			continue
		}
		if entry.u32(0) < m.next {
			return damaged("extents overlap")
		}
		m.next = entry.u32(0)
		count := entry.u16(4)
		if count > longestWritten {
			count -= longestWritten
		} else if err := m.add(entry.u32(8)|entry.u16(6)<<32, count); err != nil {
			return err
		}
		m.next += count
	}
	return nil
}

// addPointers follows ext2's lists of blocks, each of which is depth lists away from the contents.
func (m *blockMap) addPointers(list record, depth int) error {
	span := int64(1)
	for range depth {
		span *= m.blockSize / 4
	}
	for at := 0; at < len(list) && m.next*m.blockSize < m.size; at += 4 {
		var err error
		after := m.next + span
		if block := list.u32(at); block != 0 && depth == 0 {
			err = m.add(block, 1)
		} else if block != 0 {
			var inner record
			if inner, err = m.readStructure(block); err == nil {
				err = m.addPointers(inner, depth-1)
			}
		}
		if err != nil {
			return err
		}
		m.next = after
	}
	return nil
}
