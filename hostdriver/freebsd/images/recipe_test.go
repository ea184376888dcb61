//go:build linux

package images

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/kernels"
)

func TestTheCodeInterpreterIsBaseWithPackagesAndKernels(t *testing.T) {
	const name = "code-interpreter-v1"
	whole := recipes[name]
	t.Cleanup(func() { recipes[name] = whole })
	small := whole
	small.room = 1 << 20
	recipes[name] = small

	h := newHost(t)
	wanted := slices.Concat(recipes["base"].packages, strings.Fields("esbuild py399-pip py399-numpy py399-pandas py399-matplotlib py399-ipykernel"))
	h.set("repository", wanted...)
	image, err := h.Build(t.Context(), name, nil)
	check(t, err)
	if image.Builtin != name || !image.Current {
		t.Errorf("the image is %+v", image)
	}
	calls := h.calls()
	if last := calls[len(calls)-1][0]; !strings.Contains(last, "pw useradd") || !strings.Contains(last, " "+kernels.Setup) {
		t.Errorf("the last call is %q", last)
	}

	disk, err := h.disks.Create(t.Context(), hostdriver.NewID(), image.Digest, 16<<20)
	check(t, err)
	installed, err := os.ReadFile(filepath.Join(disk.Path, "installed"))
	check(t, err)
	if got := strings.Fields(string(installed)); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(wanted))) {
		t.Errorf("it installed %q, want %q", got, wanted)
	}
	_, err = os.Stat(filepath.Join(disk.Path, strings.TrimPrefix(kernels.Setup, "sh ")))
	check(t, err)
}
