package guest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// These parts run only on FreeBSD, but Linux has all that they need.

func TestPolledInotifyDeliversNoticesAndStopsWhenClosed(t *testing.T) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	queue, err := newPolledReader(fd)
	if err != nil {
		t.Fatal(err)
	}
	n, dir := startNotifier(fd, queue), t.TempDir()
	if err := n.add(dir); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"a", strings.Repeat("b", 255)} {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
		if got := <-n.notices; got.mask != inCreate || n.locate(got) != path {
			t.Fatalf("got %+v for the creation of %s", got, path)
		}
	}
	n.close()
	if _, err := queue.Read(make([]byte, noticeBufferBytes)); !errors.Is(err, os.ErrClosed) {
		t.Fatalf("a read after the close gave %v", err)
	}
}

func TestMetadataFollowsACopyThatDropsIt(t *testing.T) {
	source, copied := t.TempDir(), t.TempDir()
	want := map[string]string{"k": "v", "empty": ""}
	err := errors.Join(
		os.Mkdir(source+"/d", 0o755), os.WriteFile(source+"/d/f", nil, 0o644), os.Symlink("d/f", source+"/link"),
		os.Mkdir(copied+"/d", 0o755), os.WriteFile(copied+"/d/f", nil, 0o644), os.WriteFile(copied+"/single", nil, 0o644),
		carriedMetadata{"/d/f": want}.restore(source))
	tree, treeErr := gatherMetadata(source)
	single, singleErr := gatherMetadata(source + "/d/f")
	if err := errors.Join(err, treeErr, singleErr, tree.restore(copied), single.restore(copied+"/single"), single.restore(copied+"/gone")); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"/d/f", "/single"} {
		if got := readMetadata(copied + name); !reflect.DeepEqual(got, want) || len(tree) != 1 {
			t.Errorf("%s has %v, from %v", name, got, tree)
		}
	}
}

func TestWorkerCannotChooseThePathThatARequestNames(t *testing.T) {
	who := &caller{account: account{home: t.TempDir()}}
	for _, u := range []*uploader{{named: "asked"}, {named: "asked", isForm: true}} {
		u.who, u.paths = who, map[string]bool{}
		if _, err := u.open(); !errors.Is(err, errOutOfOrder) {
			t.Errorf("an open before any name gave %v", err)
		}
		if path, err := u.begin("/other"); err != nil || path != who.home+"/asked" {
			t.Errorf("began %s: %v", path, err)
		}
		if _, err := u.open(); errors.Join(err, u.finish()) != nil {
			t.Fatal("the file that was asked for was refused")
		}
		if path, err := u.begin("/other"); err == nil {
			t.Errorf("began a second file, %s", path)
		}
	}
	if path, err := (&uploader{who: who}).begin("/other"); err == nil {
		t.Errorf("a body that is no form named %s", path)
	}
}

func TestAgentRefusesAnOversizedFrame(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	l := linkOn(reader, false)
	defer l.close()
	_, err = writer.Write([]byte{byte(dataFrame), 0xff, 0xff, 0xff, 0x7f})
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	if _, _, err := l.next(); err == nil || errors.Is(err, io.EOF) || len(l.buffer) > 0 {
		t.Fatalf("got %v with a buffer of %d bytes", err, len(l.buffer))
	}
}
