package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// LinkImages makes the prepared images appear in dir, a data folder's host/images. Its disks then go to their pool.
func LinkImages(dir string) error {
	records, _ := filepath.Glob(CachePath("prepared", "host", "images", "*", "image.json"))
	if len(records) == 0 {
		return errors.New("the base template is not prepared: run `make test-deps`")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, record := range records {
		entry := filepath.Dir(record)
		if err := os.Symlink(entry, filepath.Join(dir, filepath.Base(entry))); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
