//go:build linux

// Package images builds and keeps the root file systems of Linux sandboxes. It
// is not offered to other programs.
//
// An image is <hex digest>/image.json and <hex digest>/root, with unshifted ids.
// An entry may be a symbolic link to an image that another folder owns.
package images

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"coppice.dev/coppice/hostdriver"
)

const (
	digestPrefix = "sha256:"
	recordFile   = "image.json"
	rootFolder   = "root"
	// scratchPrefix marks what is half built or half removed.
	scratchPrefix = ".scratch-"
)

var entryName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// record is the content of image.json.
type record struct {
	Builtin string    `json:"builtin"`
	Recipe  string    `json:"recipe"`
	Built   time.Time `json:"built"`
	// Packages holds each package's name and version.
	Packages map[string]string `json:"packages"`
}

func (r record) image(entry string) hostdriver.Image {
	recipe, known := recipes[r.Builtin]
	return hostdriver.Image{
		Digest:  digestPrefix + entry,
		Builtin: r.Builtin,
		Current: known && recipe.digest() == r.Recipe,
	}
}

// Store is one folder of images. Several processes may use it at once.
type Store struct {
	dir string
	// naming is held to publish an image, and from the making of a draft until it is locked.
	naming  sync.Mutex
	cleared sync.Once
}

var _ hostdriver.Images = (*Store)(nil)

// Open returns the store in dir, making the folder if need be.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// Images hold set-uid programs and folders that anyone may write.
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the image folder: %w", err)
	}
	return &Store{dir: dir}, nil
}

// Builtins names the recipes.
func (s *Store) Builtins() []string {
	return slices.Sorted(maps.Keys(recipes))
}

// List returns the finished images, newest first.
func (s *Store) List(context.Context) ([]hostdriver.Image, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	var images []hostdriver.Image
	built := map[string]time.Time{}
	for _, entry := range entries {
		if !entryName.MatchString(entry.Name()) {
			continue
		}
		path := filepath.Join(s.dir, entry.Name(), recordFile)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed meanwhile, or a link whose image is gone
		} else if err != nil {
			return nil, err
		}
		var r record
		if err := json.Unmarshal(data, &r); err != nil {
			return nil, fmt.Errorf("%s is damaged; restore it, or remove its folder if no sandbox uses the image: %w", path, err)
		}
		image := r.image(entry.Name())
		images, built[image.Digest] = append(images, image), r.Built
	}
	slices.SortStableFunc(images, func(a, b hostdriver.Image) int { return built[b.Digest].Compare(built[a.Digest]) })
	return images, nil
}

// Root returns the folder that holds an image's files, or fails with hostdriver.ErrNotFound.
func (s *Store) Root(digest string) (string, error) {
	if entry, ok := s.entry(digest); ok {
		root, err := filepath.EvalSymlinks(filepath.Join(entry, rootFolder))
		if !errors.Is(err, fs.ErrNotExist) {
			return root, err
		}
	}
	return "", fmt.Errorf("image %q: %w", digest, hostdriver.ErrNotFound)
}

// Remove deletes an image, if it is there. Of a linked image it deletes only the link.
func (s *Store) Remove(_ context.Context, digest string) error {
	entry, ok := s.entry(digest)
	if !ok {
		return nil
	}
	// The image must be gone for good before its first file is.
	scratch := s.scratchPath()
	if err := os.Rename(entry, scratch); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := s.syncNames(); err != nil {
		return err
	}
	return os.RemoveAll(scratch)
}

func (s *Store) entry(digest string) (string, bool) {
	name, ok := strings.CutPrefix(digest, digestPrefix)
	return filepath.Join(s.dir, name), ok && entryName.MatchString(name)
}

func (s *Store) scratchPath() string {
	return filepath.Join(s.dir, scratchPrefix+rand.Text())
}

func (s *Store) syncNames() error {
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
