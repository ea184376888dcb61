//go:build linux && full

package host

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestACrashAfterAnyStepOfABuildLeavesNothingAndTheBuildStartsAgain(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	stored := func() (paths []string) {
		for _, pattern := range []string{"host/images/*", "host/images/.*", "host/disks/snapshots/*", "host/disks/drafts/*", "*/build-logs/*", "*/partial-uploads/*"} {
			found, err := filepath.Glob(filepath.Join(d.Dir, pattern))
			must(t, err)
			paths = append(paths, found...)
		}
		return paths
	}
	before := stored()
	create := func(name string) *v1.Template {
		return newTemplate(t, d, name, "base", v1.TemplateSpec{Steps: []v1.TemplateStep{{Run: "echo one >> ~/file"}, {Run: "echo two >> ~/file"}}, Ready: "true"})
	}
	remove := func(t *testing.T, template *v1.Template) {
		sandbox := d.NewSandbox(t, v1.SandboxSpec{Template: template.Name})
		prints(t, d, sandbox, "echo $(cat ~/file)", "one two")
		awaitOnly(t, d, sandbox)
		if len(stored()) < len(before)+4 {
			t.Errorf("two steps, an image and a log should be among %q", stored())
		}
		d.Delete(t, sandbox, template)
		harness.Eventually(t, func() error {
			if left := slices.DeleteFunc(stored(), func(path string) bool { return slices.Contains(before, path) }); len(left) > 0 {
				return fmt.Errorf("%q are left", left)
			}
			return nil
		})
	}
	var first *v1.Template
	steps := d.StepsOf(t, func() {
		first = create("first")
		d.AwaitReady(t, first)
	})
	remove(t, first)
	for i, step := range steps {
		t.Run(step, func(t *testing.T) {
			var template *v1.Template
			d.CrashAfter(t, step, func() { template = create(fmt.Sprint("crash-", i)) })
			d.AwaitReady(t, template)
			remove(t, template)
		})
	}
}
