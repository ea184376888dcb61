//go:build linux

package images

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
}

// serveArchives serves every suite at /ORIGIN/dists/SUITE, and returns its host and port.
func serveArchives(t *testing.T) string {
	architecture, err := output(t.Context(), "dpkg", "--print-architecture")
	must(t, err)
	const packages = "Package: hello\nVersion: 1\nArchitecture: all\nFilename: hello.deb\nSize: 1\n"
	index := "main/binary-" + strings.TrimSpace(architecture) + "/Packages"
	mux := http.NewServeMux()
	mux.HandleFunc("/{origin}/dists/{suite}/Release", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "Origin: %s\nCodename: %s\nComponents: main\nDate: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n %x %d %s\n",
			r.PathValue("origin"), r.PathValue("suite"), sha256.Sum256([]byte(packages)), len(packages), index)
	})
	mux.HandleFunc("/{origin}/dists/{suite}/"+index, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, packages)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// useApt makes the real apt read only these files of /etc/apt. It has never been updated.
func useApt(t *testing.T, files map[string]string) {
	root := t.TempDir()
	write(t, filepath.Join(root, "var/lib/dpkg/status"), "")
	write(t, filepath.Join(root, "config"), fmt.Sprintf("Dir %q;\nAcquire::Retries \"0\";\n", root))
	for _, dir := range []string{"var/lib/apt/lists/partial", "var/cache/apt", "etc/apt/apt.conf.d"} {
		must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	for name, content := range files {
		write(t, filepath.Join(root, "etc/apt", name), content)
	}
	t.Setenv("APT_CONFIG", filepath.Join(root, "config"))
}

func TestOnlyDebiansOwnSourcesAreUsed(t *testing.T) {
	at := "http://" + serveArchives(t)
	useApt(t, map[string]string{
		"sources.list": "# deb " + at + "/old bookworm main\r\n" +
			"deb [trusted=yes] " + at + "/Debian bookworm main # the release\r\n" +
			"deb [trusted=yes] " + at + "/Debian bookworm-backports main\n",
		"sources.list.d/security.sources": "Types: deb\nURIs: " + at + "/Debian\nSuites: bookworm-security trixie\nComponents: main\nTrusted: yes\n\n" +
			"Types: deb\nURIs: " + at + "/Debian\nSuites: bookworm-updates\nComponents: main\nEnabled: no\n",
		"sources.list.d/vendor.list": "deb [trusted=yes] " + at + "/Vendor bookworm main\n",
		"sources.list.d/broken.list": "deb " + at + "/no/such/archive bookworm main\n",
	})
	apt, err := askApt(t.Context(), "bookworm", t.TempDir())
	must(t, err)
	want := []source{{at + "/Debian/", "bookworm"}, {at + "/Debian/", "bookworm-security"}}
	if !slices.Equal(apt.sources, want) {
		t.Errorf("got %v, want %v", apt.sources, want)
	}
}

func TestHostWithoutDebiansSourceIsToldSo(t *testing.T) {
	useApt(t, map[string]string{"sources.list": "deb [trusted=yes] http://" + serveArchives(t) + "/Vendor bookworm main\n"})
	if _, err := askApt(t.Context(), "bookworm", t.TempDir()); err == nil || !strings.Contains(err.Error(), "no source for Debian bookworm") {
		t.Errorf("got %v", err)
	}
}

func TestMirrorListBecomesItsFirstWebAddress(t *testing.T) {
	at, list := "http://"+serveArchives(t)+"/Debian", filepath.Join(t.TempDir(), "mirrors")
	write(t, list, "# nearest first\n"+at+"\tpriority:1\n")
	useApt(t, map[string]string{"sources.list": "deb [trusted=yes] mirror+file://" + list + " bookworm main\n"})
	apt, err := askApt(t.Context(), "bookworm", t.TempDir())
	must(t, err)
	got, err := apt.imageSources()
	must(t, err)
	if !strings.HasSuffix(got, "] "+at+" bookworm main\n") {
		t.Errorf("got %q", got)
	}
}

func TestOtherDistributionIsRefusedByName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "os-release")
	write(t, path, "PRETTY_NAME=\"Ubuntu 24.04\"\nID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble\n")
	if _, err := debianCodename(path); err == nil || !strings.Contains(err.Error(), "Ubuntu 24.04") {
		t.Errorf("got %v", err)
	}
}
