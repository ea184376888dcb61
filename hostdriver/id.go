package hostdriver

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strings"
)

// ID names an installation or an instance. It is short enough for an interface
// name, and safe in a path, a jail or dataset name and a firewall rule.
type ID string

// IDLength is the number of characters in an ID, all from [a-z2-7].
const IDLength = 8

// NewID returns a random ID.
func NewID() ID {
	return ID(strings.ToLower(rand.Text()[:IDLength]))
}

// ParseID checks text that was read from the host.
func ParseID(text string) (ID, bool) {
	if len(text) != IDLength || strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") != "" {
		return "", false
	}
	return ID(text), true
}

// IDsIn returns the entries of a folder that are named by an ID. A missing folder has none.
func IDsIn(dir string) ([]ID, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []ID
	for _, entry := range entries {
		if id, ok := ParseID(entry.Name()); ok {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// Slot is a number that one instance on the whole host holds. Its addresses and UID range follow from it.
type Slot int

// MaxSlots bounds the instances of all installations on a host.
const MaxSlots = 8192

// Leases hands out slots across every installation on the host.
type Leases interface {
	// Acquire returns the instance's slot, leasing one if it has none. It may fail with ErrFull.
	Acquire(id ID) (Slot, error)
	// Lookup returns the slot that the instance holds.
	Lookup(id ID) (Slot, bool)
	Release(id ID) error
	List() []ID
}
