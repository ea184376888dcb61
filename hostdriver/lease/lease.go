// Package lease hands out slots across all installations on a host. It is not
// offered to other programs.
//
// A lease is a symbolic link from the slot's number to its holder, which the
// kernel creates atomically. Leases need not outlive a reboot, as no instance does.
package lease

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"coppice.dev/coppice/hostdriver"
)

// HostDir is where every installation on a host keeps its leases.
const HostDir = "/var/run/coppice-leases"

// Table is one installation's view of the leases.
type Table struct {
	dir    string
	prefix string

	mu   sync.Mutex
	held map[hostdriver.ID]hostdriver.Slot
	next hostdriver.Slot
}

// Open reads the leases that the installation holds in dir.
func Open(dir string, installation hostdriver.ID) (*Table, error) {
	t := &Table{dir: dir, prefix: string(installation) + ":", held: map[hostdriver.ID]hostdriver.Slot{}}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		slot, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// Another installation may release its lease meanwhile.
		holder, _ := os.Readlink(filepath.Join(dir, entry.Name()))
		if text, ours := strings.CutPrefix(holder, t.prefix); ours {
			if id, ok := hostdriver.ParseID(text); ok {
				t.held[id] = hostdriver.Slot(slot)
			}
		}
	}
	return t, nil
}

// Acquire takes slots in rotation, so that an address rests before its next owner.
func (t *Table) Acquire(id hostdriver.ID) (hostdriver.Slot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slot, ok := t.held[id]; ok {
		return slot, nil
	}
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return 0, err
	}
	for range hostdriver.MaxSlots {
		slot := t.next
		t.next = (t.next + 1) % hostdriver.MaxSlots
		switch err := os.Symlink(t.prefix+string(id), t.path(slot)); {
		case err == nil:
			t.held[id] = slot
			return slot, nil
		case !errors.Is(err, fs.ErrExist):
			return 0, err
		}
	}
	return 0, fmt.Errorf("%w: all %d addresses are leased; delete some sandboxes", hostdriver.ErrFull, hostdriver.MaxSlots)
}

// Lookup returns the slot that the instance holds.
func (t *Table) Lookup(id hostdriver.ID) (hostdriver.Slot, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot, ok := t.held[id]
	return slot, ok
}

// Release frees the instance's slot, if it has one.
func (t *Table) Release(id hostdriver.ID) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot, ok := t.held[id]
	if !ok {
		return nil
	}
	if err := os.Remove(t.path(slot)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(t.held, id)
	return nil
}

// List returns the instances that hold a slot.
func (t *Table) List() []hostdriver.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.held))
}

func (t *Table) path(slot hostdriver.Slot) string {
	return filepath.Join(t.dir, strconv.Itoa(int(slot)))
}
