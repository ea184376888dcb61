//go:build full

package kernels_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAKernelThatATemplateInstallsRunsCells(t *testing.T) {
	repository, dir := harness.CachePath("r-packages"), t.TempDir()
	if _, err := os.Stat(filepath.Join(repository, "Packages")); err != nil {
		t.Fatalf("%v: run hack/fetch-r", err)
	}
	settings := filepath.Join(dir, "apt.conf")
	harness.Must(t, errors.Join(
		os.WriteFile(filepath.Join(dir, "sources.list"), fmt.Appendf(nil, "deb [trusted=yes] file:%s ./\n", repository), 0o600),
		os.WriteFile(settings, fmt.Appendf(nil, "Dir::Etc %q;\n", dir), 0o600),
	))
	d := harness.New(t, harness.Options{Env: []string{"APT_CONFIG=" + settings}})
	template := &v1.Template{
		ObjectMeta: metav1.ObjectMeta{Namespace: v1.BuiltinNamespace, Name: "r"},
		Spec:       v1.TemplateSpec{Source: v1.TemplateSource{Packages: []string{"r-cran-irkernel"}}, Kernels: []string{"r"}, Warm: 1},
	}
	d.Create(t, template)
	// On a busy machine, the build takes longer than the harness waits.
	d.Kubectl(t.Context(), "wait", "template/r", "--timeout=10m", "--for=condition=Ready").Must(t)
	runSuite(t, d, "r")
}
