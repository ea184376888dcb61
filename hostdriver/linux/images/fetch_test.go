//go:build linux

package images

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

// newRepository returns a folder of packages, whose files only need their checksums.
func newRepository(t *testing.T) string {
	dir, index := t.TempDir(), ""
	for name, fields := range map[string]string{
		"c++tool": "Version: 1:2.0+b1\nDepends: present, lacking\nRecommends: extra\n",
		"present": "Version: 2\n", "lacking": "Version: 1~rc1\n", "extra": "Version: 1\n", "broken": "Version: 1\nDepends: nowhere\n",
	} {
		write(t, filepath.Join(dir, name+".deb"), name)
		index += fmt.Sprintf("Package: %s\n%sArchitecture: all\nFilename: ./%[1]s.deb\nSize: %[3]d\nSHA256: %x\n\n", name, fields, len(name), sha256.Sum256([]byte(name)))
	}
	index += fmt.Sprintf("Package: huge\nVersion: 1\nArchitecture: all\nFilename: ./huge.deb\nSize: %d\nSHA256: %064d\n", hostdriver.MaxPackageBytes+1, 0)
	write(t, filepath.Join(dir, "Packages"), index)
	return dir
}

// storeWithImage returns a store whose image has one package, and the host's release unless another is given.
func storeWithImage(t *testing.T, release string) *Store {
	s, err := Open(t.TempDir())
	must(t, err)
	if release == "" {
		host, err := os.ReadFile(osRelease)
		must(t, err)
		release = string(host)
	}
	root := filepath.Join(s.dir, strings.TrimPrefix(derived, digestPrefix), rootFolder)
	write(t, filepath.Join(root, "var/lib/dpkg/status"), "Package: present\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n")
	write(t, filepath.Join(root, "usr/lib/os-release"), release)
	must(t, errors.Join(os.Mkdir(root+"/etc", 0o755), os.Symlink("/usr/lib/os-release", root+"/etc/os-release")))
	return s
}

// fetched returns the contents of the files, in order.
func fetched(t *testing.T, s *Store, packages ...string) (contents []string, install string, err error) {
	var archive bytes.Buffer
	install, err = s.FetchPackages(t.Context(), derived, packages, &archive, nil)
	wantNoDrafts(t, s)
	for files := tar.NewReader(&archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		content, readErr := io.ReadAll(files)
		must(t, errors.Join(err, readErr))
		if header.Typeflag != tar.TypeReg || strings.Contains(header.Name, "/") {
			t.Errorf("the tar has %+v", header)
		}
		contents = append(contents, string(content))
	}
	return contents, install, err
}

func TestOnlyWhatTheImageLacksIsFetchedAndNoHookOfTheHostsRuns(t *testing.T) {
	dir, s := newRepository(t), storeWithImage(t, "")
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	for _, uri := range []string{server.URL, "file:" + dir} {
		useApt(t, map[string]string{
			"sources.list":     "deb [trusted=yes] " + uri + " ./\ndeb " + server.URL + "/broken ./\n",
			"apt.conf.d/hooks": `APT::Update::Pre-Invoke { "touch ` + dir + `/hooked"; };`,
		})
		got, install, err := fetched(t, s, "C++tool", "present")
		if err != nil || !slices.Equal(got, []string{"c++tool", "lacking"}) || install != installDebs {
			t.Errorf("from %s came %q, %v", uri, got, err)
		}
	}
	if got, install, err := fetched(t, s, "present"); err != nil || len(got) > 0 || install != "true" {
		t.Errorf("an installed package gave %q, %q, %v", got, install, err)
	}
	if _, err := os.Stat(dir + "/hooked"); err == nil {
		t.Error("the host's hook ran")
	}
}

func TestPackagesThatCannotBeHadAreRefusedWithTheCause(t *testing.T) {
	dir, s := newRepository(t), storeWithImage(t, "")
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	source := strings.Replace(server.URL, "://", "://me:hunter2@", 1)
	useApt(t, map[string]string{"sources.list": "deb [trusted=yes] " + source + " ./\ndeb " + source + "/broken ./\n"})
	write(t, filepath.Join(dir, "extra.deb"), "other")
	for name, words := range map[string]string{
		"no-such": "package no-such", "lack.ng": "package lack.ng", "broken": "Depends: nowhere", "huge": "the limit is 4096 MiB", "extra": "Hash Sum mismatch",
		"--help": "not a package's name", "present-": "not a package's name", "./extra.deb": "not a package's name", "a; b": "not a package's name",
	} {
		if got, _, err := fetched(t, s, name); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") || len(got) > 0 {
			t.Errorf("%s gave %q, %v", name, got, err)
		}
	}
	if _, _, err := fetched(t, storeWithImage(t, "ID=ubuntu\r\nVERSION_CODENAME=\"older\""), "extra"); !errors.Is(err, hostdriver.ErrUnsupported) || !strings.Contains(err.Error(), "ubuntu older") {
		t.Errorf("a base of another release gave %v", err)
	}
}
