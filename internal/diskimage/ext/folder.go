package ext

import "strings"

const entryHeader = 8

// Entries calls visit for each name in a folder, other than "." and "..". A folder's index
// is laid out to look like unused entries, so it needs no reading.
func (i *Inode) Entries(visit func(name string, inode int64) error) error {
	if i.has(flagInline) {
		rest, err := i.inlineRest()
		if err != nil {
			return err
		}
		const parentSize = 4
		if err := eachEntry(i.raw[mapAt+parentSize:mapAt+mapSize], visit); err != nil {
			return err
		}
		return eachEntry(rest, visit)
	}
	extents, err := i.Extents()
	if err != nil {
		return err
	}
	for _, extent := range extents {
		for at := extent.at; at < extent.at+extent.Length; at += i.fs.blockSize {
			block, err := i.fs.readStructure(at / i.fs.blockSize)
			if err == nil {
				err = eachEntry(block, visit)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func eachEntry(entries record, visit func(name string, inode int64) error) error {
	for len(entries) > 0 {
		if len(entries) < entryHeader {
			return damaged("a folder's entry is cut short")
		}
		inode, length, nameEnd := entries.u32(0), int(entries.u16(4)), entryHeader+int(entries[6])
		// The largest block's length does not fit the field.
		if len(entries) == 1<<16 && (length == 0 || length == 1<<16-1) {
			length = 1 << 16
		}
		if length < nameEnd || length > len(entries) {
			return damaged("a folder's entry has an impossible length")
		}
		name := string(entries[entryHeader:nameEnd])
		entries = entries[length:]
		if inode == 0 || name == "." || name == ".." {
			continue
		}
		if name == "" || strings.ContainsAny(name, "/\x00") {
			return damaged("%q cannot be a file's name", name)
		}
		if err := visit(name, inode); err != nil {
			return err
		}
	}
	return nil
}
