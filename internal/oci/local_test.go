package oci_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"coppice.dev/coppice/internal/filetree"
	"coppice.dev/coppice/internal/oci"
	kit "coppice.dev/coppice/test/imagekit"
)

func sumOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func piped(t *testing.T, input []byte, argv ...string) []byte {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	must(t, err)
	return output
}

// forms gives a tar plain, and compressed in each way.
func forms(t *testing.T, plain []byte) [][]byte {
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err := writer.Write(plain)
	must(t, errors.Join(err, writer.Close()))
	return [][]byte{plain, zipped.Bytes(), zstd.EncodeTo(nil, plain), zstd.EncodeTo([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), plain), piped(t, plain, "xz", "-1")}
}

func named(tag string) layout.Option {
	return layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})
}

func TestLayoutIsReadAsAFolderOrATar(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "with:colon")
	folder, err := layout.Write(dir, empty.Index)
	must(t, err)
	must(t, errors.Join(folder.AppendIndex(indexOf(t, freebsd, linux), named("one")), folder.AppendImage(saying(t, linux, "second"), named("two"))))
	paths := []string{dir}
	for _, content := range forms(t, piped(t, nil, "tar", "-C", dir, "-cf", "-", ".")) {
		paths = append(paths, saved(t, content))
	}
	for _, path := range paths {
		equal(t, mustPull(t, path+":one", linux).read("says"), "linux/amd64")
		equal(t, mustPull(t, path+":two", linux).read("says"), "second")
		equal(t, mustPull(t, path, freebsd).read("says"), "freebsd/amd64")
		_, err := pull(t, path, oci.Access{}, linux)
		refused(t, err, oci.Invalid, ":NAME, with one of [one, two]")
		_, err = pull(t, path+":three", oci.Access{}, linux)
		refused(t, err, oci.Unavailable, "only [one, two]")
	}
}

func TestDockerSaveIsRead(t *testing.T) {
	path, first := filepath.Join(t.TempDir(), "saved.tar"), saying(t, linux, "first")
	must(t, tarball.WriteToFile(path, name.MustParseReference("app:1"), first))
	equal(t, mustPull(t, path, linux).read("says"), "first")
	must(t, tarball.MultiRefWriteToFile(path, map[name.Reference]v1.Image{
		name.MustParseReference("app:1"): first, name.MustParseReference("app:2"): saying(t, linux, "second"),
	}))
	for _, tag := range []string{"2", "app:2", "docker.io/library/app:2"} {
		equal(t, mustPull(t, path+":"+tag, linux).read("says"), "second")
	}
}

func TestLayersAreHeldToTheConfig(t *testing.T) {
	plain := kit.Tar(t, kit.File("says", "hello"))
	config, err := kit.Image(t, linux, v1.Config{}, plain).RawConfigFile()
	must(t, err)
	savedWith := func(content []byte) string {
		return saved(t, kit.Tar(t, kit.File("manifest.json", `[{"Config":"c.json","Layers":["l/layer.tar"]}]`), kit.File("c.json", string(config)),
			kit.Symlink("l/layer.tar", "../blob"), kit.File("blob", string(content))))
	}
	for _, content := range forms(t, plain) {
		equal(t, mustPull(t, savedWith(content), linux).read("says"), "hello")
		_, err = pull(t, savedWith(content[:len(content)-3]), oci.Access{}, linux)
		refused(t, err, oci.Invalid, "layer 1 of 1")
	}
	for _, content := range [][]byte{kit.Tar(t, kit.File("says", "other")), append(plain, 0)} {
		_, err = pull(t, savedWith(content), oci.Access{}, linux)
		refused(t, err, oci.Invalid, "layer 1 of 1 has the checksum")
	}
}

func TestWhatIsNoImageIsNamed(t *testing.T) {
	dir, image := t.TempDir(), saying(t, linux, "")
	folder, err := layout.Write(dir, empty.Index)
	must(t, errors.Join(err, folder.AppendImage(image), syscall.Mkfifo(dir+"/fifo", 0o600)))
	config, err := partial.ConfigName(image)
	must(t, errors.Join(err, os.WriteFile(dir+"/blobs/sha256/"+config.Hex, []byte("{}"), 0o600)))
	for path, part := range map[string]string{
		dir: "has the checksum", dir + "/fifo": "not a regular file", saved(t, []byte(strings.Repeat("<html>", 100))): "no whole tar",
		saved(t, kit.Tar(t, kit.File("bin/sh", ""))): "source.archive",
	} {
		_, err := pull(t, path, oci.Access{}, linux)
		refused(t, err, oci.Invalid, part)
	}
	_, err = pull(t, dir+"/absent:tag", oci.Access{}, linux)
	refused(t, err, oci.Unavailable, "does not exist")
}

func fetchArchive(t *testing.T, location, sum string, platform v1.Platform) (root, error) {
	image, err := oci.OpenArchive(t.Context(), location, sum, oci.Access{}, optionsFor(t, platform))
	return unpack(t, image, err)
}

func TestArchiveCountsOnlyWithItsChecksum(t *testing.T) {
	for _, content := range forms(t, kit.Tar(t, kit.File("./says", "hello"))) {
		path := saved(t, content)
		server := httptest.NewServer(http.FileServer(http.Dir(filepath.Dir(path))))
		defer server.Close()
		for _, location := range []string{path, server.URL + "/source?token=hidden"} {
			r, err := fetchArchive(t, location, "sha256:"+strings.ToUpper(sumOf(content)), linux)
			must(t, err)
			equal(t, r.read("says"), "hello")
			r, err = fetchArchive(t, location, sumOf(nil), linux)
			refused(t, err, oci.Invalid, "has the checksum sha256:"+sumOf(content))
			equal(t, r.beneath("."), "")
		}
		_, err := fetchArchive(t, server.URL+"/absent?token=hidden", sumOf(content), linux)
		refused(t, err, oci.Unavailable, "404")
		equal(t, strings.Contains(err.Error(), "hidden"), false)
	}
}

func TestArchiveCannotExpandPastTheLimit(t *testing.T) {
	for _, content := range forms(t, kit.Tar(t, kit.File("zeros", string(make([]byte, 2<<20))))) {
		if _, err := fetchArchive(t, saved(t, content), sumOf(content), linux); !errors.Is(err, filetree.ErrLimit) {
			t.Errorf("got %v", err)
		}
	}
}

func TestArchiveMustBeARootForThePlatform(t *testing.T) {
	const amd64Header = "\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x03\x00\x3e\x00"
	try := func(platform v1.Platform, entries ...kit.Entry) error {
		content := kit.Tar(t, entries...)
		_, err := fetchArchive(t, saved(t, content), sumOf(content), platform)
		return err
	}
	shell := layer{kit.File("bin/busybox", amd64Header), kit.Symlink("bin/sh", "/bin/busybox")}
	must(t, try(linux, shell...))
	must(t, try(freebsd, append(shell, kit.File("libexec/ld-elf.so.1", ""))...))
	refused(t, try(freebsd, shell...), oci.Foreign, "`isolation: VM`")
	refused(t, try(v1.Platform{OS: "linux", Architecture: "arm64"}, shell...), oci.Foreign, "is for linux/amd64")
	refused(t, try(linux), oci.Invalid, "is empty")
	refused(t, try(linux, kit.File("rootfs/bin/sh", "")), oci.Invalid, `beneath "rootfs"`)
	refused(t, try(linux, kit.File("oci-layout", "")), oci.Invalid, "source.image")
	_, err := fetchArchive(t, "root.tar", sumOf(nil), linux)
	refused(t, err, oci.Invalid, "must start with https://")
}
