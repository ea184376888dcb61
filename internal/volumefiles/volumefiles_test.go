package volumefiles

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// beside makes a volume next to a folder that no call may see or change.
func beside(t *testing.T) (f Folder, outside string) {
	top := t.TempDir()
	f, outside = Folder{Files: filepath.Join(top, "files"), Scratch: filepath.Join(top, "scratch")}, filepath.Join(top, "outside")
	must(t, os.Mkdir(f.Files, 0o755), os.Mkdir(f.Scratch, 0o700), os.Mkdir(outside, 0o700), os.WriteFile(outside+"/file", []byte("private"), 0o600))
	return f, outside
}

func fingerprint(t *testing.T, outside string) string {
	t.Helper()
	f := Folder{Files: outside}
	entries, err := f.List(t.Context(), "/", 9)
	top, topErr := f.Stat("/")
	must(t, err, topErr)
	var text strings.Builder
	for _, e := range append(entries, top) {
		fmt.Fprintln(&text, e.Path, e.Mode, e.UID, e.GID, e.Size, e.Changed)
	}
	return text.String()
}

// tryEverything makes each call on a path, and fails the test if one shows what is outside.
func tryEverything(t *testing.T, f Folder, path string) {
	if file, _, err := f.Open(path); err == nil {
		if text, _ := io.ReadAll(file); string(text) == "private" {
			t.Errorf("%s read a file outside", path)
		}
		_ = file.Close()
	}
	entries, _ := f.List(t.Context(), path, 5)
	entry, _ := f.Stat(path)
	for _, e := range append(entries, entry) {
		if e.Type == typeFile && e.Size == int64(len("private")) {
			t.Errorf("%s described %s, which is outside", path, e.Path)
		}
	}
	_, _ = f.Change(path, Attributes{Mode: new(0o777)})
	_, _ = f.Change(path, Attributes{UID: new(5)})
	_, _ = f.MakeFolder(path+"/made", Creation{Parents: true})
	_, _ = f.Write(path, strings.NewReader("new"), Creation{Parents: true, Existing: true})
	_ = f.Remove(t.Context(), path)
}

func TestNoLinkLeadsOutside(t *testing.T) {
	f, outside := beside(t)
	before := fingerprint(t, outside)
	for _, target := range []string{outside, outside + "/file", "../outside", "../outside/file", "sub/../../outside", "link"} {
		for _, path := range []string{"/link", "/link/file", "/link/new/deeper", "/../outside/file"} {
			must(t, os.RemoveAll(f.Files+"/link"), os.MkdirAll(f.Files+"/sub", 0o755), os.Symlink(target, f.Files+"/link"))
			tryEverything(t, f, path)
		}
	}
	if after := fingerprint(t, outside); after != before {
		t.Errorf("outside was\n%sand is\n%s", before, after)
	}
}

func TestSwappingNamesMeanwhileLeadsNowhereOutside(t *testing.T) {
	f, outside := beside(t)
	before := fingerprint(t, outside)
	var (
		done    atomic.Bool
		swapper sync.WaitGroup
	)
	makers := []func(string) error{
		func(path string) error { return os.Symlink(outside, path) },
		func(path string) error { return os.Mkdir(path, 0o755) },
		func(path string) error { return os.Symlink("../outside/file", path) },
		func(path string) error {
			file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o644)
			return errors.Join(err, file.Close())
		},
		func(path string) error { return unix.Mkfifo(path, 0o644) },
	}
	swapper.Go(func() {
		for i := 0; i < 1_000_000 && !done.Load(); i++ {
			_ = makers[i%len(makers)](f.Files + "/next")
			_, _, _ = os.Rename(f.Files+"/name", f.Files+"/last"), os.Rename(f.Files+"/next", f.Files+"/name"), os.RemoveAll(f.Files+"/last")
		}
	})
	for range 300 {
		tryEverything(t, f, "/name")
		tryEverything(t, f, "/name/file")
	}
	done.Store(true)
	swapper.Wait()
	if after := fingerprint(t, outside); after != before {
		t.Errorf("outside was\n%sand is\n%s", before, after)
	}
}

func TestALinkThatStaysInsideIsFollowedToRead(t *testing.T) {
	f, _ := beside(t)
	_, err := f.Write("/v2/model", strings.NewReader("weights"), Creation{Parents: true})
	must(t, err, os.Symlink("v2", f.Files+"/latest"))
	file, entry, err := f.Open("latest/model")
	must(t, err)
	link, err := f.Stat("/latest")
	must(t, err, file.Close())
	if entry.Size != 7 || link.Type != typeLink || link.Target != "v2" {
		t.Errorf("got %+v and %+v", entry, link)
	}
}

func TestAFIFOIsRefusedAndNeverWaitedFor(t *testing.T) {
	f, _ := beside(t)
	must(t, unix.Mkfifo(f.Files+"/pipe", 0o644))
	_, _, read := f.Open("/pipe")
	_, listed := f.List(t.Context(), "/pipe", 1)
	_, _, beneath := f.Open("/pipe/a/b")
	_, changed := f.Change("/pipe", Attributes{Mode: new(0)})
	for _, err := range []error{read, listed, beneath, changed} {
		if !errors.Is(err, ErrRefused) || strings.Contains(err.Error(), f.Files) {
			t.Errorf("got %v", err)
		}
	}
	must(t, f.Remove(t.Context(), "/pipe"))
}

func TestAnInterruptedWriteLeavesTheOldFile(t *testing.T) {
	f, _ := beside(t)
	must(t, os.WriteFile(f.Files+"/file", []byte("old"), 0o644))
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := f.Write("/file", broken, Creation{Existing: true}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	if _, err := f.Write("/file", strings.NewReader("new"), Creation{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	text, err := os.ReadFile(f.Files + "/file")
	left, leftErr := os.ReadDir(f.Scratch)
	if must(t, err, leftErr); string(text) != "old" || len(left) > 0 {
		t.Errorf("the file reads %q, and %v is left", text, left)
	}
}

func TestListingsAndRemovalsAreBounded(t *testing.T) {
	f, _ := beside(t)
	root, err := os.OpenRoot(f.Files)
	must(t, err)
	must(t, root.MkdirAll(strings.Repeat(strings.Repeat("n", 255)+"/", MaxDepth+2), 0o755), root.Close())
	if _, err := f.List(t.Context(), "/", 1<<30); !errors.Is(err, ErrRefused) {
		t.Errorf("listing: %v", err)
	}
	for _, path := range []string{"/", strings.Repeat("n", 255)} {
		if err := f.Remove(t.Context(), path); !errors.Is(err, ErrRefused) {
			t.Errorf("removing %.9s: %v", path, err)
		}
	}
}

func TestAPathBeneathAFileDoesNotExist(t *testing.T) {
	f, _ := beside(t)
	must(t, os.WriteFile(f.Files+"/file", nil, 0o644))
	if _, err := f.Stat("/file/beneath"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
