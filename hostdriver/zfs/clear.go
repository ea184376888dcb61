package zfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// clear removes every build that has no record, and every record that has no snapshot. The caller holds the lock.
func (i *Images) clear(ctx context.Context, shelf string) error {
	entries, err := os.ReadDir(i.config.ImageDir)
	if err != nil {
		return err
	}
	var scratches []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), scratchPrefix) {
			folder := filepath.Join(i.config.ImageDir, entry.Name())
			scratches = append(scratches, folder)
			if err := unmountDevices(filepath.Join(folder, "root")); err != nil {
				return err
			}
		}
	}
	records, err := readRecords(i.config.ImageDir)
	if err != nil {
		return err
	}
	for _, record := range records {
		found, err := exists(ctx, record)
		if err == nil && !found {
			err = i.Remove(ctx, record.Digest)
		}
		if err != nil {
			return err
		}
	}
	if err := i.destroyUnrecorded(ctx, shelf, records); err != nil {
		return err
	}
	for _, folder := range scratches {
		if root := filepath.Join(folder, "root"); mounted(root) {
			return fmt.Errorf("a build has left something mounted at %s: unmount it", root)
		}
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
	}
	return nil
}

// clearIfIdle does not leave what a crash left to a build that may never come.
func (i *Images) clearIfIdle(ctx context.Context) error {
	if left, err := fs.Glob(os.DirFS(i.config.ImageDir), scratchPrefix+"*"); err != nil || len(left) == 0 {
		return err
	}
	// With a context that has ended, the lock is tried once.
	impatient, cancel := context.WithCancel(ctx)
	cancel()
	lock, err := i.lock(impatient, nil)
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	shelf, err := readShelf(i.config.ImageDir)
	if err != nil || shelf == "" {
		return err
	}
	return i.clear(ctx, shelf)
}

func unmountDevices(root string) error {
	if dev := filepath.Join(root, "dev"); mounted(dev) {
		if err := unix.Unmount(dev, unix.MNT_FORCE); err != nil {
			return &os.PathError{Op: "unmount", Path: dev, Err: err}
		}
	}
	return nil
}
