package filetree

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// tarOf takes a regular file's contents from its Linkname.
func tarOf(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		var content string
		if header.Typeflag == tar.TypeReg {
			content, header.Size, header.Linkname = header.Linkname, int64(len(header.Linkname)), ""
		}
		must(t, w.WriteHeader(&header))
		_, err := w.Write([]byte(content))
		must(t, err)
	}
	must(t, w.Close())
	return &out
}

func member(kind byte, name, link string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o777, Uid: 7}
}

func sparse(size string, numbers ...int64) tar.Header {
	content, _ := binary.Append(nil, binary.BigEndian, numbers)
	header := member(tar.TypeReg, "sparse", string(content))
	header.PAXRecords = map[string]string{sparseRecord: size}
	return header
}

func TestNoArchiveReachesOutsideItsFolderOrPassesItsLimits(t *testing.T) {
	parent := t.TempDir()
	outside := filepath.Join(parent, "outside")
	secret := filepath.Join(outside, "secret")
	must(t, errors.Join(os.Mkdir(outside, 0o700), os.WriteFile(secret, []byte("secret"), 0o600)))
	before := listing(t, outside)
	toFolder, toFile := member(tar.TypeSymlink, "link", outside), member(tar.TypeSymlink, "link", secret)
	attributes := member(tar.TypeReg, "f", "")
	attributes.PAXRecords = map[string]string{"comment": strings.Repeat("x", 20_000)}
	for name, c := range map[string]struct {
		headers []tar.Header
		want    error
	}{
		"upwards":                  {[]tar.Header{member(tar.TypeReg, "a/../../outside/secret", "x")}, ErrInvalid},
		"absolute":                 {[]tar.Header{member(tar.TypeReg, secret, "x")}, ErrInvalid},
		"through a link":           {[]tar.Header{toFolder, member(tar.TypeReg, "link/secret", "x")}, ErrInvalid},
		"through a former folder":  {[]tar.Header{member(tar.TypeDir, "link/in", ""), toFolder, member(tar.TypeReg, "link/secret", "x")}, ErrInvalid},
		"a deletion by a link":     {[]tar.Header{toFolder, member(tar.TypeChar, "link/secret", "")}, ErrInvalid},
		"a hard link upwards":      {[]tar.Header{member(tar.TypeLink, "hard", "../outside/secret")}, ErrInvalid},
		"a hard link by a link":    {[]tar.Header{toFolder, member(tar.TypeLink, "hard", "link/secret")}, ErrInvalid},
		"a hard link to nothing":   {[]tar.Header{member(tar.TypeLink, "hard", "absent")}, ErrInvalid},
		"a link as the top":        {[]tar.Header{member(tar.TypeSymlink, ".", outside)}, ErrInvalid},
		"a device":                 {[]tar.Header{{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}}, ErrInvalid},
		"a block device":           {[]tar.Header{{Typeflag: tar.TypeBlock, Name: "disk"}}, ErrInvalid},
		"no owner":                 {[]tar.Header{{Typeflag: tar.TypeReg, Name: "f", Uid: 1<<32 - 1}}, ErrInvalid},
		"an extent past the end":   {[]tar.Header{sparse("10", 5, 8, 0)}, ErrInvalid},
		"extents that overlap":     {[]tar.Header{sparse("100", 0, 8, 0, 4, 8, 0)}, ErrInvalid},
		"many tiny extents":        {[]tar.Header{sparse("100000", 0, 8, 0, 9000, 8, 0, 18000, 8, 0)}, ErrLimit},
		"too many bytes":           {[]tar.Header{member(tar.TypeReg, "big", strings.Repeat("x", 10_001))}, ErrLimit},
		"bytes in a header":        {[]tar.Header{attributes}, ErrLimit},
		"too many entries":         {slices.Repeat([]tar.Header{member(tar.TypeReg, "f", "")}, 11), ErrLimit},
		"too many implied folders": {[]tar.Header{member(tar.TypeReg, strings.Repeat("d/", 11)+"f", "")}, ErrLimit},
		"a file over a link":       {[]tar.Header{toFile, member(tar.TypeReg, "link", "x")}, nil},
		"a folder over a link":     {[]tar.Header{toFolder, member(tar.TypeDir, "link", ""), member(tar.TypeReg, "link/secret", "x")}, nil},
		"a hard link to a link":    {[]tar.Header{toFile, member(tar.TypeLink, "hard", "link"), member(tar.TypeReg, "hard", "x")}, nil},
		"deleting a link's folder": {[]tar.Header{member(tar.TypeSymlink, "d/link", outside), member(tar.TypeChar, "d", "")}, nil},
	} {
		target, err := os.MkdirTemp(parent, "target")
		must(t, err)
		_, err = Unpack(t.Context(), tarOf(t, c.headers...), target, Options{Base: target, Limits: Size{Bytes: 10_000, Entries: 10}})
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		if !maps.Equal(before, listing(t, outside)) {
			t.Fatalf("%s changed what is outside", name)
		}
	}
}

func TestAPlainFolderTakesNoWhiteout(t *testing.T) {
	if _, err := Unpack(t.Context(), tarOf(t, member(tar.TypeChar, "gone", "")), t.TempDir(), Options{}); !errors.Is(err, ErrInvalid) {
		t.Fatal(err)
	}
}

func TestARunOfExtendedHeadersIsCutOff(t *testing.T) {
	header := member(tar.TypeReg, "f", "")
	header.PAXRecords = map[string]string{"comment": "x"}
	extended := tarOf(t, header).Bytes()[:1024]
	if _, err := Unpack(t.Context(), bytes.NewReader(bytes.Repeat(extended, 4096)), t.TempDir(), Options{}); !errors.Is(err, ErrLimit) {
		t.Fatal(err)
	}
}
