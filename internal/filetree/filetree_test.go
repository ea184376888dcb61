package filetree

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func copyTree(t *testing.T, from string, options Options) string {
	t.Helper()
	to := t.TempDir()
	_, err := Copy(t.Context(), from, to, options)
	must(t, err)
	return to
}

func TestAnyTreeComesBackTheSameAndMeasuresTheSame(t *testing.T) {
	for seed := range uint64(20) {
		from, to := t.TempDir(), t.TempDir()
		churn(t, rand.New(rand.NewPCG(seed, 1)), from, 120)
		var first, second bytes.Buffer
		packed, err := Pack(t.Context(), &first, from, Options{})
		must(t, err)
		unpacked, err := Unpack(t.Context(), bytes.NewReader(first.Bytes()), to, Options{Limits: packed})
		must(t, err)
		expectSame(t, from, to)
		_, err = Pack(t.Context(), &second, from, Options{})
		must(t, err)
		if packed != unpacked || !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatalf("seed %d: packed %v and unpacked %v, or two tars of one tree differ", seed, packed, unpacked)
		}
	}
}

func TestAnyChangesToAWholeRootComeBack(t *testing.T) {
	for seed := range uint64(20) {
		random, image := rand.New(rand.NewPCG(seed, 2)), t.TempDir()
		churn(t, random, image, 100)
		changed, restored := copyTree(t, image, Options{}), copyTree(t, image, Options{})
		churn(t, random, changed, 30)
		_, err := Copy(t.Context(), changed, restored, Options{Base: image})
		must(t, err)
		expectSame(t, changed, restored)
	}
}

func TestChangesHoldOnlyWhatDiffersEvenUnderAnOldTime(t *testing.T) {
	image := t.TempDir()
	must(t, os.WriteFile(filepath.Join(image, "kept"), make([]byte, 1<<20), 0o644))
	must(t, os.WriteFile(filepath.Join(image, "edited"), []byte("old"), 0o644))
	info, err := os.Stat(filepath.Join(image, "edited"))
	must(t, err)
	changed := copyTree(t, image, Options{})
	must(t, os.WriteFile(filepath.Join(changed, "edited"), []byte("new"), 0o644))
	must(t, os.Chtimes(filepath.Join(changed, "edited"), info.ModTime(), info.ModTime()))
	if size, err := Pack(t.Context(), io.Discard, changed, Options{Base: image}); err != nil || size != (Size{Bytes: 3, Entries: 1}) {
		t.Fatalf("the changes measure %+v (%v)", size, err)
	}
}

func TestHolesCostNothing(t *testing.T) {
	from := t.TempDir()
	file, err := os.Create(filepath.Join(from, "sparse"))
	must(t, err)
	_, err = file.WriteAt([]byte("middle"), 1<<39)
	must(t, errors.Join(err, file.Truncate(1<<40), file.Close()))
	file, err = os.Open(filepath.Join(copyTree(t, from, Options{Limits: Size{Bytes: 1 << 20}}), "sparse"))
	must(t, err)
	got := make([]byte, 6)
	_, err = file.ReadAt(got, 1<<39)
	length, seekErr := file.Seek(0, io.SeekEnd)
	must(t, errors.Join(err, seekErr, file.Close()))
	if string(got) != "middle" || length != 1<<40 {
		t.Fatalf("the copy has %q and a length of %d", got, length)
	}
}

func nest(t *testing.T, name string, depth int) (string, *os.Root) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	must(t, root.MkdirAll(strings.Repeat(name+"/", depth), 0o755))
	return dir, root
}

func TestAPathMayPassPathMaxButNotTheStatedLimits(t *testing.T) {
	name := strings.Repeat("n", 100)
	from, root := nest(t, name, 100)
	deep := strings.Repeat(name+"/", 100)
	must(t, errors.Join(root.WriteFile(deep+"file", []byte("deep"), 0o644), root.Link(deep+"file", "shallow")))
	to, err := os.OpenRoot(copyTree(t, from, Options{}))
	must(t, err)
	must(t, to.WriteFile("shallow", []byte("linked"), 0o644))
	if got, err := to.ReadFile(deep + "file"); string(got) != "linked" {
		t.Fatalf("the deep file holds %q (%v)", got, err)
	}
	must(t, to.Close())
	for name, depth := range map[string]int{"d": MaxDepth + 1, strings.Repeat("n", 255): 129} {
		from, _ := nest(t, name, depth)
		if _, err := Pack(t.Context(), io.Discard, from, Options{}); !errors.Is(err, ErrLimit) {
			t.Errorf("%d levels gave %v", depth, err)
		}
	}
}

func TestACancelledCopyStops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Copy(ctx, t.TempDir(), t.TempDir(), Options{}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
