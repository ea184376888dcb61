package filetree

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func flatten(t *testing.T, upper, lower string) string {
	t.Helper()
	to := t.TempDir()
	must(t, Flatten(t.Context(), upper, lower, to, Size{}))
	return to
}

func packed(t *testing.T, dir string) []byte {
	t.Helper()
	var archive bytes.Buffer
	_, err := Pack(t.Context(), &archive, dir, Options{})
	must(t, err)
	return archive.Bytes()
}

func shared(a, b string) bool {
	first, firstErr := os.Lstat(a)
	second, secondErr := os.Lstat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func TestAFlattenedOverlayIsWhatTheKernelShowsAndPacksAlikeWhateverSharesItsFiles(t *testing.T) {
	for seed := range uint64(8) {
		random, image := rand.New(rand.NewPCG(seed, 4)), t.TempDir()
		churn(t, random, image, 100)
		for _, path := range []string{"moved/inner", "renamed/inner", "emptied/inner", "deleted/inner"} {
			must(t, os.MkdirAll(filepath.Join(image, path), 0o755))
		}
		for generation := range 2 {
			upper, before := t.TempDir(), packed(t, image)
			root := mountOverlay(t, image, upper)
			in := func(path string) string { return filepath.Join(root, path) }
			if generation == 0 {
				must(t, errors.Join(os.RemoveAll(in("emptied")), os.Mkdir(in("emptied"), 0o700), os.Rename(in("moved"), in("emptied/here")),
					os.Rename(in("renamed"), in("sibling")), os.RemoveAll(in("deleted"))))
			}
			churn(t, random, root, int(seed)*10)
			flat := flatten(t, upper, image)
			expectSame(t, root, flat)
			if !bytes.Equal(packed(t, image), before) || !bytes.Equal(packed(t, flat), packed(t, copyTree(t, flat, Options{}))) {
				t.Fatalf("with seed %d, shared files changed an archive", seed)
			}
			image = flat
		}
	}
}

func TestFlatteningSharesFilesWhereItCanAndKeepsHolesAndCapabilities(t *testing.T) {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	lower, upper, elsewhere := t.TempDir(), t.TempDir(), t.TempDir()
	sparse := filepath.Join(upper, "sparse")
	must(t, errors.Join(
		os.WriteFile(lower+"/plain", []byte("x"), 0o644), os.Link(lower+"/plain", lower+"/twin"), os.WriteFile(lower+"/data.gz", []byte("x"), 0o644),
		os.WriteFile(sparse, []byte("x"), 0o755), os.Truncate(sparse, 1<<40), unix.Setxattr(sparse, "security.capability", []byte(netRaw), 0),
	))
	flat := flatten(t, upper, lower)
	if !shared(lower+"/plain", flat+"/plain") || shared(lower+"/data.gz", flat+"/data.gz") {
		t.Error("a plain file was copied, or one that gunzip would then refuse was linked")
	}
	var stat unix.Stat_t
	value := make([]byte, 64)
	n, err := unix.Getxattr(flat+"/sparse", "security.capability", value)
	must(t, errors.Join(err, unix.Stat(flat+"/sparse", &stat)))
	if stat.Size != 1<<40 || stat.Blocks > 64 || string(value[:n]) != netRaw {
		t.Errorf("the sparse file has %d bytes in %d blocks, and the capabilities %q", stat.Size, stat.Blocks, value[:n])
	}

	must(t, unix.Mount("tmpfs", elsewhere, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, unix.Unmount(elsewhere, 0)) })
	must(t, Flatten(t.Context(), t.TempDir(), lower, elsewhere, Size{}))
	if text, _ := os.ReadFile(elsewhere + "/twin"); string(text) != "x" || !shared(elsewhere+"/plain", elsewhere+"/twin") {
		t.Error("on another file system, two names are no longer one file")
	}
}

func redirected(t *testing.T, folder, target string) {
	must(t, errors.Join(os.Mkdir(folder, 0o755), unix.Setxattr(folder, redirectAttribute, []byte(target), 0)))
}

func TestFlatteningFollowsNoLinkAndKeepsNoDeviceOrOverlayAttribute(t *testing.T) {
	lower, upper, outside := t.TempDir(), t.TempDir(), t.TempDir()
	must(t, errors.Join(
		os.MkdirAll(outside+"/inner/secret", 0o755), os.Symlink(outside, lower+"/link"), os.Symlink(outside, lower+"/covered"),
		os.MkdirAll(upper+"/covered/new", 0o755), os.WriteFile(lower+"/hidden", nil, 0o644), unix.Mknod(upper+"/hidden", unix.S_IFSOCK, 0),
		unix.Mknod(lower+"/null", unix.S_IFCHR, int(unix.Mkdev(1, 3))), unix.Mknod(upper+"/zero", unix.S_IFCHR, int(unix.Mkdev(1, 5))),
	))
	redirected(t, upper+"/through", "/link/inner")
	before := listing(t, outside)
	flat := flatten(t, upper, lower)
	if got := listing(t, flat); len(got) != 5 || got["/link"] == "" || got["/covered/new"] == "" || got["/through"] == "" {
		t.Errorf("the tree is %q", got)
	}
	if n, _ := unix.Listxattr(flat+"/through", nil); n > 0 || listing(t, outside)[""] != before[""] {
		t.Error("an overlay's attribute was kept, or a folder outside was changed")
	}
}

func TestFlatteningRefusesWhatIsTooLargeTooDeepOrMultiplied(t *testing.T) {
	lower := t.TempDir()
	must(t, os.Mkdir(lower+"/usr", 0o755))
	for name, c := range map[string]struct {
		fill func(upper string)
		want error
	}{
		"bytes": {func(upper string) { must(t, os.WriteFile(upper+"/big", make([]byte, 65<<10), 0o644)) }, ErrLimit},
		"depth": {func(upper string) { must(t, os.MkdirAll(upper+strings.Repeat("/d", MaxDepth+1), 0o755)) }, ErrLimit},
		"twice": {func(upper string) { redirected(t, upper+"/again", "/usr") }, ErrInvalid},
		"above": {func(upper string) { redirected(t, upper+"/out", "/..") }, ErrInvalid},
	} {
		upper := t.TempDir()
		c.fill(upper)
		if err := Flatten(t.Context(), upper, lower, t.TempDir(), Size{Bytes: 64 << 10}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
