//go:build linux

package packages

import (
	"archive/zip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"coppice.dev/coppice/test/harness"
)

const repositories = "http://packages.test"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeFiles makes them executable, as some must be.
func writeFiles(t *testing.T, dir string, files map[string]string) string {
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o755))
	}
	must(t, os.Chmod(dir, 0o755))
	return dir
}

// serve puts files on a test host that plays the internet.
func serve(t *testing.T, files map[string]string) {
	newRepositoryHost(t).Serve(t, ":80", http.FileServer(http.Dir(writeFiles(t, t.TempDir(), files))))
}

func newRepositoryHost(t *testing.T) *harness.Host {
	host := harness.NewHost(t, harness.HostOptions{Addresses: []string{"198.51.100.10/24"}, DefaultRoute: true})
	harness.ServeDNS(t, map[string][]string{"packages.test": {"198.51.100.10"}})
	return host
}

// aptRepository has one package, whose script does what real ones do as root.
func aptRepository(t *testing.T) map[string]string {
	const control = "Package: greeter\nVersion: 1.0\nArchitecture: all\nMaintainer: Test <test@packages.test>\nDescription: says hello\n"
	tree := writeFiles(t, t.TempDir(), map[string]string{
		"DEBIAN/control": control,
		"DEBIAN/postinst": "#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter -m 2750 /var/lib/greeter\n" +
			"invoke-rc.d greeter start\n",
		"etc/init.d/greeter": "#!/bin/sh\ntouch /tmp/service-started\n",
		"usr/bin/greeter":    "#!/bin/sh\necho hello from apt\n",
	})
	path := filepath.Join(t.TempDir(), "greeter.deb")
	harness.Command(t.Context(), "dpkg-deb", "--build", tree, path).Must(t)
	deb, err := os.ReadFile(path)
	must(t, err)
	return map[string]string{
		"apt/greeter.deb": string(deb),
		"apt/Packages":    fmt.Sprintf("%sFilename: greeter.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb)),
	}
}

func pipRepository(t *testing.T) map[string]string {
	const name, info = "greeter-1.0-py3-none-any.whl", "greeter-1.0.dist-info/"
	tree := writeFiles(t, t.TempDir(), map[string]string{
		"greeter.py":              "def main():\n    print('hello from pip')\n",
		info + "METADATA":         "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
		info + "WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "entry_points.txt": "[console_scripts]\ngreeter = greeter:main\n",
		info + "RECORD":           "greeter.py,,\n",
	})
	file, err := os.Create(filepath.Join(t.TempDir(), name))
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(tree)), archive.Close(), file.Close()))
	wheel, err := os.ReadFile(file.Name())
	must(t, err)
	return map[string]string{
		"simple/greeter/" + name:    string(wheel),
		"simple/greeter/index.html": fmt.Sprintf(`<!DOCTYPE html><a href="%s">%[1]s</a>`, name),
	}
}

func npmRepository(t *testing.T) map[string]string {
	const manifest = `"name": "greeter", "version": "1.0.0", "bin": {"greeter": "cli.js"}`
	tree := writeFiles(t, t.TempDir(), map[string]string{
		"package/package.json": "{" + manifest + "}",
		"package/cli.js":       "#!/usr/bin/env node\nconsole.log('hello from npm')\n",
	})
	tarball := harness.Command(t.Context(), "tar", "-czf", "-", "-C", tree, "package").Must(t)
	sum := sha512.Sum512([]byte(tarball))
	return map[string]string{
		"npm/greeter.tgz": tarball,
		"npm/greeter": fmt.Sprintf(`{"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s,
			"dist": {"tarball": "%s/npm/greeter.tgz", "integrity": "sha512-%s"}}}}`, manifest, repositories, base64.StdEncoding.EncodeToString(sum[:])),
	}
}

// gitRepository is a bare one that a plain web server can serve.
func gitRepository(t *testing.T) map[string]string {
	tree := writeFiles(t, t.TempDir(), map[string]string{
		"greeter.c": "#include <stdio.h>\nint main(void) { puts(\"hello from git and gcc\"); }\n",
	})
	cmd := harness.Command(t.Context(), "sh", "-ec", `git init -q && git add . && git -c user.name=t -c user.email=t@packages.test commit -qm first
		git update-server-info`)
	cmd.Dir, cmd.Env = tree, append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull)
	cmd.Must(t)
	files := map[string]string{}
	must(t, filepath.WalkDir(filepath.Join(tree, ".git"), func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files["greeter"+path[len(tree)+1:]] = string(content)
		return err
	}))
	return files
}
