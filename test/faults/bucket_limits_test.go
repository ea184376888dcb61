package faults

import (
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAFileThatIsTooLongForRcloneIsRefused(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	before := r.rclone()
	r.prints("truncate -s 600G /data/cut 2>/dev/null || echo refused", "refused")
	r.prints("echo x | dd of=/data/far bs=1048576 seek=600000 conv=notrunc 2>/dev/null || echo refused", "refused")
	r.write("new")
	r.s3.AwaitObject(t, "new", "new")
	r.s3.AwaitObject(t, "cut", "")
	r.s3.AwaitObject(t, "far", "")
	if r.rclone() != before {
		t.Error("rclone did not outlive them")
	}
}

func TestAFileThatTheBucketRefusesIsReportedWhateverItsName(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	defer r.s3.Fill(t)()
	r.MustShell(t, r.sandbox, `echo kept >"/data/$(printf 'odd\377')"`)
	r.reports(v1.ReasonBucketRefused)
	r.Delete(t, r.sandbox)
	harness.Must(t, r.Client.Delete(t.Context(), r.volume))
	if message := r.reports(v1.ReasonUnsentWrites); !strings.Contains(message, `odd\xff`) {
		t.Errorf("the deletion waits with: %s", message)
	}
	before := r.volume.DeepCopy()
	r.volume.Annotations = map[string]string{v1.AnnotationDiscardUnsentWrites: "true"}
	harness.Must(t, r.Client.Patch(t.Context(), r.volume, client.MergeFrom(before)))
	r.AwaitGone(t, r.volume)
}
