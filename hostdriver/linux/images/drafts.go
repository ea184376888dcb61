//go:build linux

package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/filetree"
)

const (
	// draftsFolder is for work that waits for no build. Each user holds a shared lock on it.
	draftsFolder = ".drafts"
	// spareRoom is what such work leaves free, since the sandboxes' disks grow into the same space.
	spareRoom = 512 << 20
)

// withDraft lends a folder that is closed to other users.
func (s *Store) withDraft(work func(draft string, lock *os.File) error) error {
	drafts := filepath.Join(s.dir, draftsFolder)
	if err := os.MkdirAll(drafts, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(drafts)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_SH); err != nil {
		return fmt.Errorf("locking %s: %w", drafts, err)
	}
	draft, err := os.MkdirTemp(drafts, "")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	err = work(draft, lock)
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("%w: %s has no room; free some space (%w)", hostdriver.ErrFull, s.dir, err)
	}
	return err
}

// ClearDrafts removes what a crash left, unless a draft is in use.
func (s *Store) ClearDrafts() error {
	drafts, err := os.Open(filepath.Join(s.dir, draftsFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = drafts.Close() }()
	if err := unix.Flock(int(drafts.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	names, err := drafts.Readdirnames(-1)
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(filepath.Join(drafts.Name(), name)))
	}
	return err
}

// Derive makes an image of an overlay's upper folder on an image, whose files the two then share.
// It copies at most limit bytes. ready is called once the files are in place, and its error stops the image from appearing.
func (s *Store) Derive(ctx context.Context, digest string, layer hostdriver.Layer, limit int64, ready func() error) error {
	entry, ok := s.entry(digest)
	if !ok {
		return fmt.Errorf("%q is not an image's digest", digest)
	}
	if finished(entry) {
		return s.syncNames()
	}
	free, err := s.freeRoom()
	if err != nil {
		return err
	}
	room := max(int64(free)-spareRoom, 1)
	return s.withDraft(func(draft string, lock *os.File) error {
		root := filepath.Join(draft, rootFolder)
		if err := os.Mkdir(root, 0o700); err != nil {
			return err
		}
		err := filetree.Flatten(ctx, layer.Path, layer.ImagePath, root, filetree.Size{Bytes: min(limit, room)})
		if errors.Is(err, filetree.ErrLimit) && room < limit {
			return fmt.Errorf("%w: %s has only %d MiB free (%w)", hostdriver.ErrFull, s.dir, free>>20, err)
		} else if err != nil {
			return err
		}
		if err := errors.Join(writeBareRecord(draft), ready()); err != nil {
			return err
		}
		return s.publish(draft, filepath.Base(entry), lock, io.Discard)
	})
}
