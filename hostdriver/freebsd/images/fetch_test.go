//go:build linux

package images

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/filetree"
)

func TestPackagesThatTheImageLacksBecomeAFlatRepository(t *testing.T) {
	h := newHost(t)
	image := h.build().Digest
	h.set("repository", "bash", "nginx", "FreeBSD-clibs")
	h.set("dependencies", "bash-1.0~0a1b2c.pkg", "curl-2.0.pkg", "pcre2-10.45~3d4e5f.pkg")
	var archive bytes.Buffer
	install, err := h.FetchPackages(t.Context(), image, []string{"NGINX", "bash"}, &archive, nil)
	check(t, err)
	h.requireOnly(1)

	folder := t.TempDir()
	_, err = filetree.Unpack(t.Context(), &archive, folder, filetree.Options{})
	check(t, err)
	files, err := filepath.Glob(folder + "/*")
	check(t, err)
	if got := strings.ReplaceAll(strings.Join(files, " "), folder+"/", ""); got != "curl-2.0.pkg names nginx.pkg pcre2-10.45.pkg" {
		t.Errorf("the files are %s", got)
	}
	h.calls()
	// The script's last line clears the jail's /var/db/pkg.
	shell := exec.Command("sh", "-c", "rm() { :; }\n"+install)
	shell.Dir = folder
	check(t, shell.Run())
	conf, err := os.ReadFile(folder + "/conf/fetched.conf")
	check(t, err)
	if calls := h.calls(); len(calls) != 2 || !regexp.MustCompile(`^pkg --repo-conf-dir \S+/conf install nginx$`).MatchString(calls[1][0]) || !bytes.Contains(conf, []byte("file://"+folder)) {
		t.Errorf("installing ran %q with %s", calls, conf)
	}

	for name, words := range map[string]string{"no-such": "no package no-such", "-a": "not a package's name"} {
		if _, err := h.FetchPackages(t.Context(), image, []string{"nginx", name}, &archive, nil); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	h.requireOnly(1)
}
