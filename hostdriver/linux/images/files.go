//go:build linux

package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

type files struct{ *Store }

// Files carries the store's images between hosts.
func (s *Store) Files() hostdriver.ImageFiles { return files{s} }

func (f files) Read(_ context.Context, digest string, read func(root string) error) error {
	root, err := f.Root(digest)
	if err != nil {
		return err
	}
	return read(root)
}

// Write takes turns with builds, which would take its scratch folder for a crash's.
func (f files) Write(ctx context.Context, write func(root string) (string, error)) (hostdriver.Image, error) {
	lock, err := f.lockBuilds(ctx, io.Discard)
	if err != nil {
		return hostdriver.Image{}, err
	}
	defer func() { _ = lock.Close() }()
	if err := f.clearScratch(); err != nil {
		return hostdriver.Image{}, err
	}
	digest, err := f.receive(lock, write)
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("%w: %s has no room for the image; free some space (%w)", hostdriver.ErrFull, f.dir, err)
	}
	if err != nil {
		return hostdriver.Image{}, err
	}
	images, err := f.List(ctx)
	if i := slices.IndexFunc(images, func(image hostdriver.Image) bool { return image.Digest == digest }); i >= 0 {
		return images[i], nil
	}
	return hostdriver.Image{}, errors.Join(err, fmt.Errorf("image %q: %w", digest, hostdriver.ErrNotFound))
}

func (f files) receive(lock *os.File, write func(root string) (string, error)) (string, error) {
	scratch := f.scratchPath()
	defer func() { _ = os.RemoveAll(scratch) }()
	root := filepath.Join(scratch, rootFolder)
	if err := errors.Join(os.MkdirAll(root, 0o700), os.Chmod(root, 0o755)); err != nil {
		return "", err
	}
	digest, err := write(root)
	if err != nil {
		return "", err
	}
	entry, ok := f.entry(digest)
	if !ok {
		return "", fmt.Errorf("%q is not an image's digest", digest)
	}
	if err := writeBareRecord(scratch); err != nil {
		return "", err
	}
	return digest, f.publish(scratch, filepath.Base(entry), lock, io.Discard)
}

// writeBareRecord describes an image that no recipe made.
func writeBareRecord(image string) error {
	data, err := json.MarshalIndent(record{Built: time.Now().UTC()}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(image, recordFile), data, 0o600)
}
