//go:build linux && full

package packages

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// daemonWithRepository has a host whose apt knows only greeter, and front, which needs it and base's bash.
func daemonWithRepository(t *testing.T) *harness.Daemon {
	const control = "Package: front\nVersion: 1:2.0~rc1\nArchitecture: all\nPre-Depends: greeter, bash\nMaintainer: Test <test@packages.test>\nDescription: needs another\n"
	tree := writeFiles(t, t.TempDir(), map[string]string{"DEBIAN/control": control, "DEBIAN/preinst": "#!/bin/sh -e\ngreeter >/etc/front\n"})
	path := filepath.Join(t.TempDir(), "front.deb")
	harness.Command(t.Context(), "dpkg-deb", "--build", tree, path).Must(t)
	deb, err := os.ReadFile(path)
	must(t, err)
	files := aptRepository(t)
	files["apt/front.deb"] = string(deb)
	files["apt/Packages"] += fmt.Sprintf("\n%sFilename: front.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb))
	server := httptest.NewServer(http.FileServer(http.Dir(writeFiles(t, t.TempDir(), files))))
	t.Cleanup(server.Close)

	apt := t.TempDir()
	writeFiles(t, apt, map[string]string{"config": fmt.Sprintf("Dir %q;\n", apt), "etc/apt/sources.list": "deb [trusted=yes] " + server.URL + "/apt ./\n"})
	return harness.New(t, harness.Options{Env: []string{"APT_CONFIG=" + filepath.Join(apt, "config")}})
}

func TestATemplatesPackagesAreFetchedByTheHostAndInstalledWithNoService(t *testing.T) {
	d := daemonWithRepository(t)
	create := func(packages ...string) *v1.Template {
		template := &v1.Template{Spec: v1.TemplateSpec{Source: v1.TemplateSource{Packages: packages}}}
		d.Create(t, template)
		return template
	}
	template, unknown, present := create("front", "curl"), create("front", "no-such"), create("bash")
	d.AwaitReady(t, template)
	sandbox := d.NewSandbox(t, v1.SandboxSpec{Template: template.Name})
	want(t, d.MustShell(t, sandbox, "cat /etc/front; stat -c '%U %a' /var/lib/greeter; ls -A /tmp; sudo find / -xdev -name 'front*.deb'; sudo dpkg --audit"),
		"hello from apt\ngreeter 2750\n")
	if _, err := os.Stat("/var/lib/greeter"); err == nil {
		t.Error("a package's script ran on the host")
	}
	d.AwaitReady(t, present)
	d.Await(t, unknown, "names the unknown package", func() bool {
		ready := meta.FindStatusCondition(unknown.Status.Conditions, v1.ConditionReady)
		return ready != nil && strings.Contains(ready.Message, "package no-such")
	})
}
