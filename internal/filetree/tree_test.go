package filetree

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var testAttributes = []string{"user.plain", "user.a=b%3D", "user.empty"}

// listing describes a tree by path, with none of the code under test.
func listing(t *testing.T, root string) map[string]string {
	t.Helper()
	lines, firstName := map[string]string{}, map[uint64]string{}
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		name, stat := strings.TrimPrefix(path, root), info.Sys().(*syscall.Stat_t)
		if firstName[stat.Ino] == "" {
			firstName[stat.Ino] = name
		}
		target, _ := os.Readlink(path)
		line := fmt.Sprintf("%v %d:%d %d ->%q =%q", info.Mode(), stat.Uid, stat.Gid, info.ModTime().UnixNano(), target, firstName[stat.Ino])
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			must(t, err)
			line += fmt.Sprintf(" %x", sha256.Sum256(content))
		}
		for _, attribute := range testAttributes {
			value := make([]byte, 64)
			if n, err := unix.Lgetxattr(path, attribute, value); err == nil {
				line += fmt.Sprintf(" %s=%q", attribute, value[:n])
			}
		}
		lines[name] = line
		return nil
	}))
	return lines
}

func expectSame(t *testing.T, want, got string) {
	t.Helper()
	wanted, found := listing(t, want), listing(t, got)
	for name, line := range wanted {
		if found[name] != line {
			t.Fatalf("%q is\n%s\nand should be\n%s", name, found[name], line)
		}
	}
	if len(found) != len(wanted) {
		t.Fatalf("got %q, want %q", slices.Sorted(maps.Keys(found)), slices.Sorted(maps.Keys(wanted)))
	}
}

// churn makes so many changes to a tree. Those that the kernel refuses do not matter.
func churn(t *testing.T, random *rand.Rand, root string, changes int) {
	names := []string{"a", "b", "c", ".wh.a", "new\nline", "\xff\xfe", "é =", strings.Repeat("long", 60)}
	for range changes {
		var all, folders []string
		must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if all = append(all, path); err == nil && entry.IsDir() {
				folders = append(folders, path)
			}
			return err
		}))
		old := all[random.IntN(len(all))]
		fresh := filepath.Join(folders[random.IntN(len(folders))], names[random.IntN(len(names))])
		action := random.IntN(14)
		if action < 7 && random.IntN(4) == 0 {
			must(t, os.RemoveAll(fresh))
		}
		switch action {
		case 0, 1:
			_ = os.Mkdir(fresh, 0o755)
		case 2, 3:
			if file, err := os.OpenFile(fresh, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644); err == nil {
				for range random.IntN(3) {
					_, _ = file.WriteAt(bytes.Repeat([]byte{byte(random.Int())}, random.IntN(6000)), random.Int64N(3)*70_000)
				}
				_ = file.Truncate(random.Int64N(200_000))
				must(t, file.Close())
			}
		case 4:
			_ = os.Symlink([]string{"a", "/no/such/place", "nothing/../b"}[random.IntN(3)], fresh)
		case 5:
			_ = unix.Mkfifo(fresh, 0o640)
		case 6, 7:
			_ = unix.Linkat(unix.AT_FDCWD, old, unix.AT_FDCWD, fresh, 0)
		case 8:
			_ = os.Rename(old, fresh)
		case 9:
			_ = os.Lchown(old, random.IntN(70_000), random.IntN(3_000_000))
		case 10:
			_ = unix.Chmod(old, random.Uint32N(0o10000))
		case 11:
			if info, err := os.Lstat(old); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
				which := random.IntN(3)
				_ = unix.Lremovexattr(old, testAttributes[random.IntN(3)])
				must(t, unix.Lsetxattr(old, testAttributes[which], []byte([]string{"v", "\x00\n=", ""}[which]), 0))
			}
		case 12:
			stamp := unix.NsecToTimespec(random.Int64N(4e18) - 1e18)
			_ = unix.UtimesNanoAt(unix.AT_FDCWD, old, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
		case 13:
			if old != root {
				must(t, os.RemoveAll(old))
			}
		}
	}
}
