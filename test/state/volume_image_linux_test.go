package state

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAVolumeTakesOneGoodDiskImage(t *testing.T) {
	t.Parallel()
	files, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	harness.Must(t, os.WriteFile(filepath.Join(files, "note"), []byte("from the image\n"), 0o644))
	harness.Command(t.Context(), "mke2fs", "-q", "-t", "ext4", "-d", files, image, "16M").Must(t)
	content, err := os.ReadFile(image)
	harness.Must(t, err)

	volume := volumeDeclared(t, "16Mi", &v1.VolumeSource{Image: &v1.VolumeImage{SHA256: fmt.Sprintf("%x", sha256.Sum256(content))}})
	sandbox := &v1.Sandbox{Spec: volumeAtData(volume)}
	shared.Create(t, sandbox)
	says(t, shared.AwaitCondition(t, sandbox, v1.ConditionStalled, v1.ReasonVolumeNotReady), "coppice volume upload")
	upload := func(name string) *harness.Cmd {
		return shared.Coppice(t.Context(), "volume", "upload", volume.Name, name)
	}
	volumeCommandFails(t, upload("-").Input("other bytes"), "SHA-256")
	volumeCommandFails(t, upload("-").Input(strings.Repeat("x", 17<<20)), "larger than the volume's size")
	upload(image).Must(t)
	shared.AwaitReady(t, sandbox)
	prints(t, shared, sandbox, "touch /data/own; cat /data/note", "from the image")
	volumeCommandFails(t, upload(image), "does not wait for a disk image")
	prints(t, shared, sandbox, "head -c 20971520 /dev/urandom > /data/big 2>/dev/null || echo full", "full")

	volumeCommandFails(t, shared.Coppice(t.Context(), "volume", "create", "no-image", "--from-image", "-").Input(strings.Repeat("x", 1<<20)), "cannot be read")
	if list := shared.MustCall(t, http.MethodGet, "/volumes", "", http.StatusOK); strings.Contains(list, "no-image") {
		t.Errorf("the refused volume is left: %s", list)
	}
}
