package harness

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"coppice.dev/coppice/hostdriver/linux/images"
)

// Base returns the digest and the root folder of the prepared base image, which nothing may change.
func Base() (digest, root string, err error) {
	store, err := images.Open(CachePath("prepared", "host", "images"))
	if err != nil {
		return "", "", err
	}
	list, err := store.List(context.Background())
	if err != nil {
		return "", "", err
	}
	for _, image := range list {
		if image.Builtin == "base" && image.Current {
			root, err := store.Root(image.Digest)
			return image.Digest, root, err
		}
	}
	return "", "", errors.New("the base template is not prepared for its current recipe: run `make test-deps`")
}

// LinkImages makes the prepared images appear in dir, a data folder's host/images.
func LinkImages(dir string) error {
	digest, root, err := Base()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	err = os.Symlink(filepath.Dir(root), filepath.Join(dir, strings.TrimPrefix(digest, "sha256:")))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
