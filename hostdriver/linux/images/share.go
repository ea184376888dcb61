//go:build linux

package images

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// fileTime returns a time, by the coarse clock of a folder's file system, between all earlier changes and all later ones.
func fileTime(dir string) (int64, error) {
	touch := func() (int64, error) {
		var stat unix.Stat_t
		err := errors.Join(os.Chtimes(dir, time.Now(), time.Now()), unix.Stat(dir, &stat))
		return stat.Ctim.Nano(), err
	}
	first, err := touch()
	for now := first; err == nil && now == first; now, err = touch() {
		time.Sleep(time.Millisecond)
	}
	return first, err
}

// shareUnchanged turns each file of a copy that has not changed since into a hard link to its original. The two
// images then share disk and page cache, and either can be removed.
func shareUnchanged(original, copied string, since int64) error {
	// The walk follows no link, so it stays inside the copy.
	return filepath.WalkDir(copied, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		source := original + strings.TrimPrefix(path, copied)
		var was, is unix.Stat_t
		if err := unix.Lstat(path, &is); err != nil || is.Ctim.Nano() > since {
			return err
		}
		// A file may have moved with its folder.
		if unix.Lstat(source, &was) != nil || was.Mode != is.Mode || was.Size != is.Size || was.Mtim != is.Mtim {
			return nil
		}
		link := copied + ".link"
		if err := os.Link(source, link); errors.Is(err, unix.EXDEV) {
			return fs.SkipAll
		} else if err != nil {
			return err
		}
		return os.Rename(link, path)
	})
}
