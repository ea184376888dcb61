//go:build linux

package disks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const draftName = "subvolume"

// find returns the number of the subvolume at path, or fails with ErrNotFound.
func (p *Pool) find(path string) (uint64, error) {
	subvolume, err := subvolumeID(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return subvolume, err
	}
	if err := p.requireMount(); err != nil {
		return 0, err
	}
	return 0, fmt.Errorf("%s: %w", path, hostdriver.ErrNotFound)
}

// remove unlinks the subvolume at path, if there is one. The kernel frees its blocks in the background.
func (p *Pool) remove(path string) error {
	subvolume, err := p.find(path)
	if errors.Is(err, hostdriver.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := namedRequest(filepath.Dir(path), requestSubvolDestroy, filepath.Base(path)); err != nil {
		return fmt.Errorf("deleting %s: %w", path, err)
	}
	return p.ledger.close(subvolume)
}

func (p *Pool) quarantine(shelf string, id hostdriver.ID) (string, error) {
	if err := p.requireMount(); err != nil {
		return "", err
	}
	target := filepath.Join(p.mountpoint, quarantineDir, shelf, string(id))
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return "", err
	}
	if err := os.Rename(filepath.Join(p.mountpoint, shelf, string(id)), target); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	// Once its claim is gone, a subvolume that a power cut moved back would be swept.
	return target, flush(p.mountpoint)
}

func (p *Pool) list(shelf string) ([]hostdriver.ID, error) {
	if err := p.requireMount(); err != nil {
		return nil, err
	}
	return hostdriver.IDsIn(filepath.Join(p.mountpoint, shelf))
}

// withDraft lends a path at which to make a subvolume, and deletes whatever work leaves there.
// Each draft has a folder of its own, because btrfs locks it for a whole commit:
// so copies share commits, and never keep a new disk waiting for the lock.
func (p *Pool) withDraft(work func(draft string) error) error {
	if err := p.requireMount(); err != nil {
		return err
	}
	drafts := filepath.Join(p.mountpoint, draftsDir)
	var dir string
	err := os.MkdirAll(drafts, 0o700)
	if err == nil {
		dir, err = os.MkdirTemp(drafts, "")
	}
	if err == nil {
		err = work(filepath.Join(dir, draftName))
		// The next start clears what this cannot.
		_ = p.removeDraft(dir)
	}
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%w: the disk that holds the data folder has no room; free some space, or delete sandboxes, snapshots or volumes", hostdriver.ErrFull)
	}
	return err
}

func (p *Pool) removeDraft(dir string) error {
	if err := p.remove(filepath.Join(dir, draftName)); err != nil {
		return err
	}
	return os.Remove(dir)
}

// clearDrafts removes what a crash left. None may be in use.
func (p *Pool) clearDrafts() error {
	drafts := filepath.Join(p.mountpoint, draftsDir)
	entries, err := os.ReadDir(drafts)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, p.removeDraft(filepath.Join(drafts, entry.Name())))
	}
	return err
}

func createSubvolume(path string) error {
	return namedRequest(filepath.Dir(path), requestSubvolCreate, filepath.Base(path))
}

// publish gives a finished draft its name, which must be free.
func publish(draft, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE); err != nil {
		return &os.PathError{Op: "create", Path: path, Err: err}
	}
	return nil
}
