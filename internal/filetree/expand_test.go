package filetree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestAnExpandedTarHasZerosForHolesUpToALimit(t *testing.T) {
	dir, want := t.TempDir(), make([]byte, 3<<20)
	file, err := os.Create(filepath.Join(dir, "sparse"))
	must(t, err)
	for _, offset := range []int64{1 << 20, 2<<20 + 5} {
		_, err := file.WriteAt([]byte("data"), offset)
		must(t, err)
		copy(want[offset:], "data")
	}
	must(t, errors.Join(file.Truncate(int64(len(want))), file.Sync(), file.Close()))
	var packed, expanded bytes.Buffer
	_, err = Pack(t.Context(), &packed, dir, Options{})
	must(t, err)
	anyName := func(string) error { return nil }
	if err := Expand(io.Discard, bytes.NewReader(packed.Bytes()), 1<<20, anyName); !errors.Is(err, ErrLimit) {
		t.Errorf("past the limit: %v", err)
	}
	must(t, Expand(&expanded, &packed, 3<<20, anyName))
	reader := tar.NewReader(&expanded)
	_, err = reader.Next()
	must(t, err)
	header, err := reader.Next()
	must(t, err)
	if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) || header.PAXRecords[sparseRecord] != "" {
		t.Errorf("got %d bytes, %v, under %+v", len(got), err, header)
	}
}
