package state

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestColdFilesComeBackOnEveryKindOfUse(t *testing.T) {
	t.Parallel()
	s3 := harness.NewS3(t)
	d := harness.New(t, s3.ColdOptions("--cold-after", "1s"))
	small := d.Import(t, harness.SmallArchive(t).File(t))
	d.Patch(t, small, `{"warm":1}`)
	source := forkOf(t, d, small)
	want := strings.TrimSpace(d.MustShell(t, source, archiveWork+"\n"+archiveListing))
	intact := func(sandbox *v1.Sandbox) {
		t.Helper()
		prints(t, d, sandbox, archiveListing, want)
	}

	snapshots, sandboxes := make([]*v1.Snapshot, 5), make([]*v1.Sandbox, 5)
	for i := range snapshots {
		snapshots[i] = takeSnapshot(t, d, source)
		sandboxes[i] = d.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshots[i].Name, Lifecycle: v1.Lifecycle{AutoResume: true}})
		d.MustCall(t, "POST", "/sandboxes/"+sandboxes[i].Status.SandboxID+"/pause", "", http.StatusNoContent)
	}
	for i := range snapshots {
		d.Await(t, snapshots[i], "is cold", func() bool { return snapshots[i].Status.Cold != nil })
		d.Await(t, sandboxes[i], "is cold", func() bool { return sandboxes[i].Status.Cold != nil && !sandboxes[i].Status.Pause.Memory })
	}
	// The warm one stays, and all the others share one image.
	d.AwaitStored(t, 1, sandboxes...)
	s3.AwaitCount(t, 11)
	cold := sandboxes[0].Status.Cold
	layer, err := os.ReadFile(s3.Path(cold.Key))
	if err != nil || fmt.Sprintf("%x", sha256.Sum256(layer)) != cold.SHA256 || int64(len(layer)) != cold.SizeBytes {
		t.Errorf("status.cold is %+v, and the object has %d bytes (%v)", cold, len(layer), err)
	}
	keys := s3.Keys(t)
	image, err := os.ReadFile(s3.Path(keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, "cold/images/") })]))
	joined := filepath.Join(t.TempDir(), "joined")
	harness.Must(t, errors.Join(err, os.WriteFile(joined, append(image, layer...), 0o600)))
	intact(forkOf(t, d, d.Import(t, joined)))

	declareResume(t, d, sandboxes[0])
	intact(sandboxes[0])
	// Traffic resumes this one.
	intact(sandboxes[1])
	intact(forkOf(t, d, takeSnapshot(t, d, sandboxes[2])))
	d.Coppice(t.Context(), "export", sandboxes[3].Name, joined).Must(t)
	intact(forkOf(t, d, d.Import(t, joined)))

	intact(forkOf(t, d, snapshots[0]))
	d.MustShell(t, source, "rm data")
	d.Coppice(t.Context(), "restore", source.Name, snapshots[1].Name).Must(t)
	intact(source)
	d.Coppice(t.Context(), "export", "snapshot/"+snapshots[2].Name, joined).Must(t)
	intact(forkOf(t, d, d.Import(t, joined)))
	d.Patch(t, snapshots[3], `{"warm":1}`)
	d.Await(t, snapshots[3], "is warm", func() bool { return snapshots[3].Status.Cold == nil && snapshots[3].Status.Warm == 1 })
	volume := &v1.Volume{Spec: v1.VolumeSpec{Source: &v1.VolumeSource{Snapshot: snapshots[4].Name, Path: "/shipped"}}}
	d.Create(t, volume)
	d.AwaitReady(t, volume)
	prints(t, d, d.NewSandbox(t, volumeAtData(volume)), "cat /data/renamed/file", "shipped")

	d.Coppice(t.Context(), "delete", "sandboxes,snapshots", "--all").Must(t)
	s3.AwaitCount(t, 0)
	d.AwaitStored(t, 0)
}
