//go:build linux

package images

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

var derived = digestPrefix + strings.Repeat("d", 64)

func wantNoDrafts(t *testing.T, s *Store) {
	t.Helper()
	if left, _ := filepath.Glob(filepath.Join(s.dir, ".*")); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestDerivedImageIsClosedToOtherUsersAndItsDraftOutlastsUpkeep(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	s, err := Open(dir)
	must(t, err)
	layer := hostdriver.Layer{Path: t.TempDir(), ImagePath: t.TempDir()}
	write(t, filepath.Join(layer.Path, "program"), "")
	write(t, filepath.Join(dir, draftPrefix+"crashed", "file"), "")
	write(t, filepath.Join(dir, scratchPrefix+"crashed", "file"), "")
	must(t, s.Derive(t.Context(), derived, layer, 1<<20, s.ClearDrafts))
	root, err := s.Root(derived)
	must(t, err)
	_, programErr := os.Stat(filepath.Join(root, "program"))
	entry, entryErr := os.Stat(filepath.Dir(root))
	must(t, errors.Join(programErr, entryErr, s.ClearDrafts()))
	if entry.Mode().Perm() != 0o700 {
		t.Errorf("the image's folder has the mode %v", entry.Mode())
	}
	wantNoDrafts(t, s)
}

func TestDerivingOnAFullDiskLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, 0)) })
	s, err := Open(dir)
	must(t, err)
	layer := hostdriver.Layer{Path: t.TempDir(), ImagePath: t.TempDir()}
	write(t, filepath.Join(layer.Path, "file"), "content")
	if err := s.Derive(t.Context(), derived, layer, 1<<20, s.ClearDrafts); !errors.Is(err, hostdriver.ErrFull) {
		t.Errorf("got %v", err)
	}
	if _, err := s.Root(derived); !errors.Is(err, hostdriver.ErrNotFound) {
		t.Errorf("the image is there: %v", err)
	}
	wantNoDrafts(t, s)
}
