package faults

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// bucketRig is a daemon with a sandbox that has a bucket at /data.
type bucketRig struct {
	*harness.Daemon
	t       *testing.T
	s3      *harness.S3
	secret  *corev1.Secret
	volume  *v1.Volume
	sandbox *v1.Sandbox
}

func newBucketRig(t *testing.T) *bucketRig {
	r := &bucketRig{t: t, s3: harness.NewS3(t)}
	r.Daemon = harness.New(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	r.s3.Put(t, "old", "begun ")
	r.volume, r.secret = r.BucketVolume(t, r.s3, "")
	r.Create(t, r.volume)
	r.sandbox = r.mounter()
	r.prints("ls /data", "old")
	return r
}

func (r *bucketRig) mounter() *v1.Sandbox {
	return r.NewSandbox(r.t, v1.SandboxSpec{Volumes: []v1.VolumeMount{{Name: r.volume.Name, Path: "/data"}}})
}

// prints waits until a script succeeds with this output.
func (r *bucketRig) prints(script, want string) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		result, err := r.Shell(r.t.Context(), r.sandbox, script)
		if err == nil && (result.ExitCode != 0 || strings.TrimSpace(result.Stdout) != want) {
			err = fmt.Errorf("%s: want %q, got %s", script, want, result)
		}
		return err
	})
}

func (r *bucketRig) write(name string) {
	r.t.Helper()
	r.MustShell(r.t, r.sandbox, fmt.Sprintf("printf %s | cat >/data/%[1]s", name))
}

func (r *bucketRig) reports(reason string) string {
	r.t.Helper()
	return r.AwaitCondition(r.t, r.volume, v1.ConditionReady, reason)
}

func (r *bucketRig) rclone() int {
	r.t.Helper()
	pids := slices.Collect(maps.Keys(r.Rclones(r.t)))
	if len(pids) != 1 {
		r.t.Fatalf("the rclones are %v, and not one", pids)
	}
	return pids[0]
}

func (r *bucketRig) leavesNothing(instance string) {
	r.t.Helper()
	records, _ := filepath.Glob(filepath.Join(r.Dir, "host", "buckets", "*"))
	points, _ := filepath.Glob("/var/run/coppice-buckets/" + instance + "*")
	if rclones := r.Rclones(r.t); len(rclones)+len(records)+len(points) > 0 {
		r.t.Errorf("left: %v %v %v", rclones, records, points)
	}
}

func TestABucketThatIsDownFullOrRefusesItsKeysLosesNoWrite(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)

	r.s3.Stop()
	r.MustShell(t, r.sandbox, "printf down >/data/draft && mv /data/draft /data/down")
	r.reports(v1.ReasonBucketUnreachable)
	r.s3.Start(t)
	r.s3.AwaitObject(t, "down", "down")
	r.AwaitReady(t, r.volume)

	free := r.s3.Fill(t)
	r.write("full")
	r.reports(v1.ReasonBucketRefused)
	r.prints("cat /data/full", "full")
	free()
	r.s3.AwaitObject(t, "full", "full")
	r.AwaitReady(t, r.volume)

	r.prints("ls /data/old", "/data/old")
	r.s3.SecretKey = "another #key; with=`signs"
	r.s3.Start(t)
	r.write("denied")
	r.reports(v1.ReasonBucketDenied)
	r.secret.Data = r.s3.SecretData()
	harness.Must(t, r.Client.Update(t.Context(), r.secret))
	r.s3.AwaitObject(t, "denied", "denied")
	r.AwaitReady(t, r.volume)
	r.prints("cat /data/denied", "denied")

	free = r.s3.Fill(t)
	r.write("last")
	writable := r.rclone()
	r.Patch(t, r.volume, `{"readOnly":true}`)
	harness.Eventually(t, func() error {
		if _, runs := r.Rclones(t)[writable]; runs {
			return errors.New("rclone has not started again, read-only")
		}
		return nil
	})
	free()
	r.s3.AwaitObject(t, "last", "last")
	if found, _ := harness.Command(t.Context(), "grep", "-rlF", r.s3.AccessKey, filepath.Join(r.Dir, "host", "buckets")).Result(); found.ExitCode != 1 || strings.Contains(r.Log(), r.s3.AccessKey) {
		t.Errorf("a key is in the log, or on the disk: %s", found)
	}
}

func TestChangesToPartsOfObjectsOutliveALongOutage(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	long := strings.Repeat("old ", 1<<19)
	for _, name := range []string{"edited", "replaced"} {
		r.s3.Put(t, "sub/"+name, long)
	}
	r.prints("mkdir /data/sub && ls /data/sub", "edited\nreplaced")
	r.s3.Stop()
	r.MustShell(t, r.sandbox, `python3 -c "
import os
f = os.open('/data/old', os.O_WRONLY | os.O_APPEND); os.write(f, b'and '); os.write(f, b'ended'); os.close(f)
f = os.open('/data/sub/edited', os.O_WRONLY); os.pwrite(f, bytes(3), 4); os.pwrite(f, b'new', 1500000); os.close(f)
f = os.open('/data/sub/replaced', os.O_WRONLY | os.O_TRUNC); os.write(f, b'all '); os.write(f, bytes(3)); os.close(f)"`)
	harness.Eventually(t, func() error {
		if len(r.Rclones(t)) > 0 {
			return errors.New("rclone has not been ended, and will give up on the files")
		}
		return nil
	})
	r.s3.Start(t)
	r.s3.AwaitObject(t, "old", "begun and ended")
	r.s3.AwaitObject(t, "sub/edited", "old \x00\x00\x00"+long[7:1500000]+"new"+long[1500003:])
	r.s3.AwaitObject(t, "sub/replaced", "all \x00\x00\x00")
	r.prints("test -e /data/old", "")
	r.MustShell(t, r.sandbox, "printf ' again' >>/data/old")
	r.s3.AwaitObject(t, "old", "begun and ended again")
}

func TestUnsentWritesOutliveAFullCacheTheDaemonAndRclone(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	first := r.rclone()
	free := r.s3.Fill(t)
	r.write("kept")
	r.prints("! dd if=/dev/urandom of=/data/huge bs=1M count=64 2>/dev/null && cat /data/kept", "kept")

	r.Kill9()
	harness.Must(t, r.Restart(t.Context()))
	r.reports(v1.ReasonBucketRefused)
	r.prints("cat /data/kept", "kept")
	if now := r.rclone(); now != first {
		t.Errorf("rclone %d was replaced by %d, and not adopted", first, now)
	}

	r.s3.Stop()
	harness.Must(t, syscall.Kill(first, syscall.SIGKILL))
	r.reports(v1.ReasonBucketUnreachable)
	r.prints("echo x >/data/astray || echo refused", "refused")
	free()
	r.s3.Start(t)
	r.s3.AwaitObject(t, "kept", "kept")
	r.AwaitReady(t, r.volume)
	r.prints("cat /data/kept", "kept")
	// The cache empties as the bucket catches up.
	r.prints("dd if=/dev/zero of=/data/again bs=1M count=8 2>/dev/null && echo fits", "fits")

	instance := r.volume.Status.Instance
	harness.Must(t, r.Close())
	r.leavesNothing(instance)
	r.s3.AwaitObject(t, "old", "begun ")
}

func TestDeletionWaitsForUnsentWritesUnlessToldToDropThem(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	other, _ := r.BucketVolume(t, r.s3, "other")
	r.Create(t, other)
	dropper := r.NewSandbox(t, v1.SandboxSpec{Volumes: []v1.VolumeMount{{Name: other.Name, Path: "/data"}}})
	r.MustShell(t, dropper, "ls /data")
	r.prints("ls /data", "old")
	r.s3.Stop()
	r.write("last")
	r.MustShell(t, dropper, "echo x >/data/dropped")
	r.Delete(t, r.sandbox, dropper)
	for _, volume := range []*v1.Volume{r.volume, other} {
		harness.Must(t, r.Client.Delete(t.Context(), volume))
		if message := r.AwaitCondition(t, volume, v1.ConditionReady, v1.ReasonUnsentWrites); !strings.Contains(message, v1.AnnotationDiscardUnsentWrites) {
			t.Error(message)
		}
	}
	before := other.DeepCopy()
	other.Annotations = map[string]string{v1.AnnotationDiscardUnsentWrites: "true"}
	harness.Must(t, r.Client.Patch(t.Context(), other, client.MergeFrom(before)))
	r.AwaitGone(t, other)

	r.s3.Start(t)
	r.AwaitGone(t, r.volume)
	if last, err := os.ReadFile(r.s3.Path("last")); string(last) != "last" || len(r.s3.Keys(t)) != 2 {
		t.Errorf("the bucket has %q, and the last write is %q, %v", r.s3.Keys(t), last, err)
	}
	r.leavesNothing(r.volume.Status.Instance)
}

func TestAHungBucketHoldsUpNeitherAPauseNorAKillNorAStart(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	killed := r.mounter()
	resume := r.s3.Hang(t)
	defer resume()
	r.write("hung")
	// So many would wait for each other's timeouts for far longer than this test does.
	for _, sandbox := range []*v1.Sandbox{r.sandbox, killed} {
		r.MustShell(t, sandbox, "mkdir -p /data/unlisted; for i in $(seq 20); do cat /data/old /data/unlisted/$i >/dev/null 2>&1 & done; sleep 1")
	}
	r.MustShell(t, r.mounter(), "true")
	r.MustShell(t, r.NewSandbox(t, v1.SandboxSpec{}), "true")
	r.Patch(t, r.sandbox, `{"paused":true}`)
	r.Delete(t, killed)
	r.AwaitCondition(t, r.sandbox, v1.ConditionReady, v1.ReasonPaused)
	r.reports(v1.ReasonBucketUnreachable)

	resume()
	r.s3.AwaitObject(t, "hung", "hung")
	r.Patch(t, r.sandbox, `{"paused":false}`)
	r.prints("cat /data/hung", "hung")
}

func TestACrashAfterAnyStepOfABucketLeavesOneRcloneOrNone(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	killRclone := func() { harness.Must(t, syscall.Kill(r.rclone(), syscall.SIGKILL)) }
	for i, step := range r.StepsOf(t, func() { killRclone(); r.prints("cat /data/old", "begun") }) {
		// Adoption has that step too, so the daemon would end before it had started.
		if strings.HasPrefix(step, "thaw ") {
			continue
		}
		name := fmt.Sprint("step", i)
		r.write(name)
		r.CrashAfter(t, step, killRclone)
		r.s3.AwaitObject(t, name, name)
		r.prints("cat /data/"+name, name)
		r.rclone()
	}

	r.Delete(t, r.sandbox)
	for _, step := range r.StepsOf(t, func() { r.Delete(t, r.volume) }) {
		if !strings.Contains(step, "rclone") && !strings.Contains(step, "bucket") {
			continue
		}
		volume, _ := r.BucketVolume(t, r.s3, "")
		r.Create(t, volume)
		r.AwaitReady(t, volume)
		// The daemon may end before it answers.
		r.CrashAfter(t, step, func() { _ = r.Client.Delete(t.Context(), volume) })
		r.AwaitGone(t, volume)
		r.leavesNothing(volume.Status.Instance)
	}
	r.s3.AwaitObject(t, "old", "begun ")
}

func TestASandboxThatRestartsWithoutItsBucketCannotWriteInItsPlace(t *testing.T) {
	t.Parallel()
	r := newBucketRig(t)
	r.Coppice(t.Context(), "pause", r.sandbox.Name, "--disk-only").Must(t)
	r.s3.Stop()
	harness.Must(t, syscall.Kill(r.rclone(), syscall.SIGKILL))
	r.reports(v1.ReasonBucketUnreachable)
	r.Patch(t, r.sandbox, `{"paused":false}`)
	r.AwaitCondition(t, r.sandbox, v1.ConditionReady, v1.ReasonVolumeNotReady)
	const try = "sudo touch /data/lost 2>&1 | grep -o Read-only; ls /data"
	r.prints(try, "Read-only")
	r.Kill9()
	harness.Must(t, r.Restart(t.Context()))
	r.prints(try, "Read-only")
	if harness.Must(t, r.Reread(t.Context(), r.sandbox)); len(r.sandbox.Status.Volumes) > 0 {
		t.Errorf("status claims %v", r.sandbox.Status.Volumes)
	}

	r.s3.Start(t)
	r.AwaitReady(t, r.sandbox)
	r.write("new")
	r.s3.AwaitObject(t, "new", "new")
}
