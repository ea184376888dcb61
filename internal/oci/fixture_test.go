package oci_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"coppice.dev/coppice/internal/filetree"
	"coppice.dev/coppice/internal/oci"
	kit "coppice.dev/coppice/test/imagekit"
)

var (
	linux   = v1.Platform{OS: "linux", Architecture: "amd64"}
	freebsd = v1.Platform{OS: "freebsd", Architecture: "amd64"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func refused(t *testing.T, err error, cause oci.Cause, part string) {
	t.Helper()
	if refusal, ok := errors.AsType[*oci.Refusal](err); !ok || refusal.Cause != cause || !strings.Contains(refusal.Message, part) {
		t.Errorf("got %#v (%v), want a refusal for cause %d with %q", err, err, cause, part)
	}
}

func optionsFor(t *testing.T, platform v1.Platform) oci.Options {
	return oci.Options{
		Platform: oci.Platform{OS: platform.OS, Architecture: platform.Architecture},
		Limits:   filetree.Size{Bytes: 1 << 20, Entries: 200}, Scratch: t.TempDir(),
	}
}

// A root is where a test has unpacked a source.
type root struct {
	*testing.T
	dir   string
	image *oci.Image
}

func unpack(t *testing.T, image *oci.Image, err error) (root, error) {
	if err != nil {
		return root{}, err
	}
	defer image.Close()
	r := root{t, filepath.Join(t.TempDir(), "root"), image}
	must(t, os.Mkdir(r.dir, 0o755))
	return r, image.Unpack(t.Context(), r.dir)
}

func pull(t *testing.T, reference string, access oci.Access, platform v1.Platform) (root, error) {
	image, err := oci.Open(t.Context(), reference, access, optionsFor(t, platform))
	return unpack(t, image, err)
}

func mustPull(t *testing.T, reference string, platform v1.Platform) root {
	t.Helper()
	r, err := pull(t, reference, oci.Access{}, platform)
	must(t, err)
	return r
}

// stacked pushes an image of these layers, and pulls it.
func stacked(t *testing.T, platform v1.Platform, config v1.Config, layers ...[]kit.Entry) (root, error) {
	var tars [][]byte
	for _, entries := range layers {
		tars = append(tars, kit.Tar(t, entries...))
	}
	return pull(t, kit.NewRegistry(t).Push(t, "app:1", kit.Image(t, platform, config, tars...)), oci.Access{}, platform)
}

// saying is an image whose /says holds a word.
func saying(t *testing.T, platform v1.Platform, word string) v1.Image {
	return kit.Image(t, platform, v1.Config{}, kit.Tar(t, kit.File("says", word)))
}

func (r root) read(name string) string {
	r.Helper()
	text, err := os.ReadFile(filepath.Join(r.dir, name))
	must(r.T, err)
	return string(text)
}

func (r root) stat(name string) fs.FileInfo {
	r.Helper()
	info, err := os.Lstat(filepath.Join(r.dir, name))
	must(r.T, err)
	return info
}

// beneath lists all that a folder holds.
func (r root) beneath(name string) string {
	r.Helper()
	var names []string
	must(r.T, fs.WalkDir(os.DirFS(filepath.Join(r.dir, name)), ".", func(path string, _ fs.DirEntry, err error) error {
		names = append(names, path)
		return err
	}))
	return strings.Join(names[1:], " ")
}

func saved(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "source")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}
