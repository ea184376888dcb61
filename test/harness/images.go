package harness

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"coppice.dev/coppice/hostdriver"
)

func preparedImages() string { return CachePath("prepared", "host", "images") }

// currentBase returns the digest of the base that this checkout's recipe makes.
func currentBase(store hostdriver.Images) (string, error) {
	list, err := store.List(context.Background())
	if err != nil {
		return "", err
	}
	for _, image := range list {
		if image.Builtin == "base" && image.Current {
			return image.Digest, nil
		}
	}
	return "", errors.New("the base template is not prepared for its current recipe: run `make test-deps`")
}

// LinkImages makes the prepared images appear in dir, a data folder's host/images.
func LinkImages(dir string) error {
	digest, err := preparedBase()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entry := strings.TrimPrefix(digest, "sha256:")
	err = os.Symlink(filepath.Join(preparedImages(), entry), filepath.Join(dir, entry))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
