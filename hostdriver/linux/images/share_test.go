//go:build linux

package images

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestACopySharesOnlyTheFilesThatItLeftAlone(t *testing.T) {
	dir := t.TempDir()
	shell := func(script string) {
		t.Helper()
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	shell(`mkdir -p base/a base/b; cd base
		for name in kept rewritten owned a/moved; do echo one >$name; done; echo other >b/moved
		cp -a . ../copy`)
	since, err := fileTime(dir)
	must(t, err)
	shell(`cd copy; echo two >rewritten; touch -r ../base/rewritten rewritten; chown 7 owned; echo one >added; rm -r a; mv b a`)
	must(t, shareUnchanged(filepath.Join(dir, "base"), filepath.Join(dir, "copy"), since))

	for name, want := range map[string]bool{"kept": true, "rewritten": false, "owned": false, "a/moved": false} {
		original, err := os.Stat(filepath.Join(dir, "base", name))
		must(t, err)
		copied, err := os.Stat(filepath.Join(dir, "copy", name))
		must(t, err)
		if os.SameFile(original, copied) != want {
			t.Errorf("%s is shared: %v", name, !want)
		}
	}
}
