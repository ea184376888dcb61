package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"coppice.dev/coppice/internal/filetree"
)

var here = Platform{"linux", "amd64"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tarOf(t *testing.T, name string, content []byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
	_, err := w.Write(content)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

// imagePart is an honest part, until change edits its manifest.
func imagePart(t *testing.T, files []byte, change func(*Manifest)) []byte {
	sum := NewSum()
	_, _ = sum.Write(files)
	manifest := Manifest{Part: Image, Platform: here, ImageSHA256: sum.SHA256()}
	if change != nil {
		change(&manifest)
	}
	var out bytes.Buffer
	must(t, Write(&out, manifest, func(w io.Writer) error {
		_, err := w.Write(files)
		return err
	}))
	return out.Bytes()
}

func unpack(t *testing.T, from io.Reader, dir string) error {
	reader := NewReader(from, here)
	part, err := reader.Next(Image)
	if err != nil {
		return err
	}
	if err := part.Unpack(t.Context(), dir, filetree.Options{Limits: filetree.Size{Bytes: 1 << 20}}); err != nil {
		return err
	}
	return reader.End()
}

func TestPartsThatAreJoinedReadInOrder(t *testing.T) {
	image := tarOf(t, "image", []byte("below"))
	layer := imagePart(t, tarOf(t, "layer", []byte("above")), func(m *Manifest) { m.Part, m.Snapshot = Layer, []byte(`{"a":"b\n"}`) })
	reader := NewReader(iotest.OneByteReader(bytes.NewReader(append(imagePart(t, image, nil), layer...))), here)
	part, err := reader.Next(Image)
	must(t, err)
	must(t, part.Skip(int64(len(image)), io.Discard))
	part, err = reader.Next(Layer)
	must(t, err)
	dir := t.TempDir()
	must(t, part.Unpack(t.Context(), dir, filetree.Options{}))
	must(t, reader.End())
	if got, err := os.ReadFile(filepath.Join(dir, "layer")); string(got) != "above" || string(part.Snapshot) != `{"a":"b\n"}` {
		t.Fatalf("the layer has %q (%v) and %s", got, err, part.Snapshot)
	}
}

func TestEveryTruncationAndEveryChangedByteIsRefused(t *testing.T) {
	whole, dir := imagePart(t, tarOf(t, "file", []byte("some words")), nil), t.TempDir()
	must(t, unpack(t, bytes.NewReader(whole), dir))
	for i := range whole {
		if err := unpack(t, bytes.NewReader(whole[:i]), dir); !errors.Is(err, ErrDamaged) {
			t.Errorf("cut to %d of %d bytes: %v", i, len(whole), err)
		}
		changed := bytes.Clone(whole)
		changed[i] ^= 1
		if err := unpack(t, bytes.NewReader(changed), dir); !errors.Is(err, ErrDamaged) && (i >= len(magic) || !errors.Is(err, ErrForeign)) {
			t.Errorf("with byte %d changed: %v", i, err)
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	files := tarOf(t, "file", nil)
	sound := imagePart(t, files, nil)
	for _, c := range []struct {
		archive []byte
		want    error
		words   string
	}{
		{imagePart(t, files, func(m *Manifest) { m.OS = "freebsd" }), ErrForeign, "freebsd"},
		{imagePart(t, files, func(m *Manifest) { m.Architecture = "arm64" }), ErrForeign, "arm64"},
		{bytes.Replace(sound, []byte(magic+"1"), []byte(magic+"2"), 1), ErrForeign, "version 2"},
		{files, ErrForeign, "coppice export"},
		{imagePart(t, files, func(m *Manifest) { m.Part = Layer }), ErrForeign, "image object before"},
		{imagePart(t, files, func(m *Manifest) { m.ImageSHA256 = strings.Repeat("0", 64) }), ErrDamaged, "not the one"},
		{append(bytes.Clone(sound), 0), ErrDamaged, "follow its end"},
		{[]byte(magic + "1\n" + strings.Repeat("x", 2*maxManifest)), ErrDamaged, "too long"},
		{imagePart(t, tarOf(t, "../out", nil), nil), ErrDamaged, "outside"},
		{imagePart(t, tarOf(t, "bomb", make([]byte, 32<<20)), nil), filetree.ErrLimit, "1048576 bytes"},
		{imagePart(t, append(bytes.Clone(files), make([]byte, 32<<20)...), nil), ErrDamaged, "follow its files"},
	} {
		if err := unpack(t, bytes.NewReader(c.archive), t.TempDir()); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.words) {
			t.Errorf("got %v, want %v with %q", err, c.want, c.words)
		}
	}
}

func TestABrokenStreamIsNotCalledDamage(t *testing.T) {
	whole, broken := imagePart(t, tarOf(t, "file", []byte("some words")), nil), errors.New("the line dropped")
	for i := range whole {
		err := unpack(t, io.MultiReader(bytes.NewReader(whole[:i]), iotest.ErrReader(broken)), t.TempDir())
		if !errors.Is(err, broken) || errors.Is(err, ErrDamaged) {
			t.Fatalf("after %d bytes: %v", i, err)
		}
	}
}

func TestSkippingAnImageStillProvesItsContents(t *testing.T) {
	genuine, forged := tarOf(t, "file", []byte("genuine")), tarOf(t, "file", []byte("forgery"))
	sum := NewSum()
	_, _ = sum.Write(genuine)
	part, err := NewReader(bytes.NewReader(imagePart(t, forged, func(m *Manifest) { m.ImageSHA256 = sum.SHA256() })), here).Next(Image)
	must(t, err)
	if err := part.Skip(sum.Length, io.Discard); !errors.Is(err, ErrDamaged) {
		t.Fatalf("a forged image gave %v", err)
	}
}

func TestACopyOfAnyPlatformsArchiveSucceedsOnlyWhole(t *testing.T) {
	files := tarOf(t, "file", nil)
	whole := append(imagePart(t, files, func(m *Manifest) { m.OS = "freebsd" }), imagePart(t, files, func(m *Manifest) { m.Part = Layer })...)
	var copied bytes.Buffer
	if err := Copy(&copied, bytes.NewReader(whole)); err != nil || !bytes.Equal(copied.Bytes(), whole) {
		t.Fatalf("copied %d of %d bytes: %v", copied.Len(), len(whole), err)
	}
	for i := range whole {
		if err := Copy(io.Discard, bytes.NewReader(whole[:i])); !errors.Is(err, ErrDamaged) {
			t.Errorf("cut to %d bytes: %v", i, err)
		}
	}
}
