package ext

import "encoding/binary"

const (
	attributesMagic      = 0xea020000
	attributeBlockHeader = 32
	attributeHeader      = 16
	longestValue         = 64 << 10
	// mostAttributeBytes keeps one file's within what a tar's header holds.
	mostAttributeBytes = 512 << 10

	accessList, defaultList = "system.posix_acl_access", "system.posix_acl_default"
	// inlineAttribute holds the contents that overflow an inode's 60 bytes.
	inlineAttribute = "system.data"
)

var attributePrefixes = map[byte]string{1: "user.", 2: accessList, 3: defaultList, 4: "trusted.", 6: "security.", 7: "system."}

// Attributes returns the extended attributes, with the values that getxattr(2) would give.
func (i *Inode) Attributes() (map[string][]byte, error) {
	found := &attributes{fs: i.fs, values: map[string][]byte{}}
	if err := found.addFromInode(i); err != nil {
		return nil, err
	}
	delete(found.values, inlineAttribute)
	number := i.raw.u32(0x68) | i.raw.u16(0x76)<<32
	if number == 0 {
		return found.values, nil
	}
	block, err := i.fs.read(number, 0, i.fs.blockSize)
	if err != nil {
		return nil, err
	}
	if block.u32(0) != attributesMagic {
		return nil, damaged("block %d holds no attributes", number)
	}
	return found.values, found.add(block, attributeBlockHeader)
}

func (i *Inode) inlineRest() ([]byte, error) {
	found := &attributes{fs: i.fs, values: map[string][]byte{}}
	err := found.addFromInode(i)
	return found.values[inlineAttribute], err
}

type attributes struct {
	fs     *FS
	values map[string][]byte
	bytes  int64
}

func (a *attributes) addFromInode(i *Inode) error {
	room := i.raw[i.fieldsEnd():]
	if len(room) < 4 || room.u32(0) != attributesMagic {
		return nil
	}
	return a.add(room[4:], 0)
}

// add reads the entries that start within area, from whose start their values' offsets count.
func (a *attributes) add(area record, at int) error {
	for at+attributeHeader <= len(area) && area.u32(at) != 0 {
		entry, nameEnd := area[at:], attributeHeader+int(area[at])
		size := entry.u32(8)
		if a.bytes += int64(nameEnd) + size; nameEnd > len(entry) || size > longestValue || a.bytes > mostAttributeBytes {
			return damaged("attributes are too long")
		}
		at += (nameEnd + 3) &^ 3
		prefix, known := attributePrefixes[entry[1]]
		if !known {
			continue
		}
		value, err := a.value(area, entry.u16(2), entry.u32(4), size)
		if err == nil && (prefix == accessList || prefix == defaultList) {
			value, err = expandList(value)
		}
		if err != nil {
			return err
		}
		a.values[prefix+string(entry[attributeHeader:nameEnd])] = value
	}
	return nil
}

func (a *attributes) value(area record, offset, inode, size int64) ([]byte, error) {
	switch {
	case size == 0:
		return nil, nil
	case inode == 0 && offset+size <= int64(len(area)):
		return area[offset:][:size], nil
	case inode != 0:
		holder, err := a.fs.Inode(inode)
		if err != nil {
			return nil, err
		}
		// An inline one would lead back here.
		if holder.Size == size && !holder.has(flagInline) {
			return holder.whole()
		}
	}
	return nil, damaged("an attribute's value is misplaced")
}

// expandList gives every entry of an access control list the id that the disk keeps only for named users and groups.
func expandList(stored record) ([]byte, error) {
	const storedVersion, version, namedUser, namedGroup = 1, 2, 0x2, 0x8
	if len(stored) < 4 || len(stored)%4 != 0 || stored.u32(0) != storedVersion {
		return nil, damaged("an access control list is malformed")
	}
	list := binary.LittleEndian.AppendUint32(nil, version)
	for stored = stored[4:]; len(stored) > 0; {
		if tag := stored.u16(0); (tag == namedUser || tag == namedGroup) && len(stored) >= 8 {
			list, stored = append(list, stored[:8]...), stored[8:]
		} else {
			list, stored = append(append(list, stored[:4]...), 0xff, 0xff, 0xff, 0xff), stored[4:]
		}
	}
	return list, nil
}
