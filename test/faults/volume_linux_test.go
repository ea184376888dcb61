package faults

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func volumeNamed(name string, source *v1.VolumeSource) *v1.Volume {
	return &v1.Volume{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: v1.VolumeSpec{Source: source}}
}

// volumeDaemon logs its steps, and has no pool to add steps of its own.
func volumeDaemon(t *testing.T) *harness.Daemon {
	d := harness.New(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	base := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "base"}}
	d.Patch(t, base, `{"warm":0}`)
	d.AwaitReady(t, base)
	return d
}

// volumeSteps keeps those of volumes and mounts, since the pool may still be draining.
func volumeSteps(t *testing.T, d *harness.Daemon, work func()) []string {
	steps := slices.DeleteFunc(d.StepsOf(t, work), func(step string) bool { return !regexp.MustCompile(`volume|mount|image`).MatchString(step) })
	if len(steps) < 2 {
		t.Fatalf("the only steps are %q", steps)
	}
	return steps
}

func volumeFolder(d *harness.Daemon, beneath ...string) string {
	return filepath.Join(d.Dir, "host", "disks", "volumes", filepath.Join(beneath...))
}

func volumesOnHostAre(t *testing.T, d *harness.Daemon, volumes ...*v1.Volume) {
	t.Helper()
	var want []string
	for _, volume := range volumes {
		want = append(want, volumeFolder(d, volume.Status.Instance))
	}
	slices.Sort(want)
	harness.Eventually(t, func() error {
		if got, _ := filepath.Glob(volumeFolder(d, "*")); !slices.Equal(got, want) {
			return fmt.Errorf("the host has %v, not %v", got, want)
		}
		return nil
	})
}

// volumeWithNote is Ready, and has a file that a sandbox wrote through its mount at /data.
func volumeWithNote(t *testing.T, d *harness.Daemon) (*v1.Volume, *v1.Sandbox) {
	volume := volumeNamed("noted", nil)
	d.Create(t, volume)
	d.AwaitReady(t, volume)
	sandbox := d.NewSandbox(t, v1.SandboxSpec{Volumes: []v1.VolumeMount{{Name: volume.Name, Path: "/data"}}})
	d.MustShell(t, sandbox, "echo kept > /data/note")
	return volume, sandbox
}

func volumeShows(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(d.MustShell(t, sandbox, script)); got != want {
		t.Errorf("%s\ngot %q, want %q", script, got, want)
	}
}

func TestACrashAfterAnyStepOfFillingOrDeletingAVolumeLeavesItWholeOrGone(t *testing.T) {
	t.Parallel()
	d := volumeDaemon(t)
	source := &v1.VolumeSource{Template: "base", Path: "/etc"}
	first := volumeNamed("first", source)
	making := volumeSteps(t, d, func() { d.Create(t, first); d.AwaitReady(t, first) })
	listing := d.Coppice(t.Context(), "volume", "ls", "first").Must(t)
	kept := []*v1.Volume{first}
	for i, step := range making {
		volume := volumeNamed("made-"+strconv.Itoa(i), source)
		d.CrashAfter(t, step, func() { _ = d.Client.Create(t.Context(), volume) })
		d.AwaitReady(t, volume)
		if got := d.Coppice(t.Context(), "volume", "ls", volume.Name).Must(t); got != listing {
			t.Errorf("after %q it holds\n%s", step, got)
		}
		kept = append(kept, volume)
		volumesOnHostAre(t, d, kept...)
	}
	d.CrashAfter(t, "grow volume", func() {
		// The first change may come before the daemon's first pass, which is no growth.
		for _, size := range []string{"11Gi", "12Gi"} {
			_, _ = d.Coppice(t.Context(), "volume", "resize", first.Name, size).Result()
		}
	})
	d.Await(t, first, "has grown", func() bool { return first.Status.Size.Cmp(*first.Spec.Size) == 0 && first.Spec.Size.String() != "10Gi" })
	for _, step := range volumeSteps(t, d, func() { d.Delete(t, first) }) {
		kept = kept[1:]
		d.CrashAfter(t, step, func() { _ = d.Client.Delete(t.Context(), kept[0]) })
		d.AwaitGone(t, kept[0])
		volumesOnHostAre(t, d, kept[1:]...)
	}
}

func TestACrashAfterAnyStepOfMountingOrUnmountingEndsAsTheSpecSays(t *testing.T) {
	t.Parallel()
	d := volumeDaemon(t)
	volume, sandbox := volumeWithNote(t, d)
	mount := func() *harness.Cmd { return d.Coppice(t.Context(), "mount", sandbox.Name, volume.Name, "/data") }
	unmount := func() *harness.Cmd { return d.Coppice(t.Context(), "unmount", sandbox.Name, "/data") }
	const look = "grep -c ' /data ' /proc/mounts; ls /data"
	for _, step := range volumeSteps(t, d, func() { unmount().Must(t) }) {
		mount().Must(t)
		d.CrashAfter(t, step, func() { _, _ = unmount().Result() })
		d.AwaitReady(t, sandbox)
		volumeShows(t, d, sandbox, look, "0")
	}
	for _, step := range volumeSteps(t, d, func() { mount().Must(t) }) {
		unmount().Must(t)
		d.CrashAfter(t, step, func() { _, _ = mount().Result() })
		d.AwaitReady(t, sandbox)
		volumeShows(t, d, sandbox, look, "1\nnote")
	}
	// The sandbox is frozen at this step, and must not stay so.
	d.CrashAfter(t, "hold for remount", func() {
		// The crash may come before the reply, and never before the write.
		_ = d.Client.Patch(t.Context(), volume, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"readOnly":true}}`)))
	})
	volumeShows(t, d, sandbox, "grep -c ' /data .* ro,' /proc/mounts; ls /data", "1\nnote")
	if sandbox.Status.Restarts != 0 {
		t.Errorf("it restarted %d times", sandbox.Status.Restarts)
	}
}

func TestACrashDuringAWriteOrAnUploadLeavesWhatWasThere(t *testing.T) {
	t.Parallel()
	d := volumeDaemon(t)
	volume, sandbox := volumeWithNote(t, d)
	put := d.Coppice(t.Context(), "volume", "put", volume.Name, "-", "/note")
	input, err := put.StdinPipe()
	harness.Must(t, err)
	harness.Must(t, put.Start())
	_, err = io.WriteString(input, strings.Repeat("half", 1<<18))
	harness.Must(t, err)
	scratch := func() []string {
		names, _ := filepath.Glob(volumeFolder(d, volume.Status.Instance, "scratch", "*"))
		return names
	}
	harness.Eventually(t, func() error {
		if len(scratch()) == 0 {
			return errors.New("the write has not begun")
		}
		return nil
	})
	volumeShows(t, d, sandbox, "ls -A /data; cat /data/note", "note\nkept")
	d.Kill9()
	if _ = input.Close(); put.Wait() == nil {
		t.Error("the write was acknowledged")
	}
	harness.Must(t, d.Restart(t.Context()))
	if volumeShows(t, d, sandbox, "ls -A /data; cat /data/note", "note\nkept"); len(scratch()) > 0 {
		t.Errorf("%v is left", scratch())
	}

	files, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	harness.Must(t, os.WriteFile(filepath.Join(files, "note"), []byte("imaged"), 0o644))
	harness.Command(t.Context(), "mke2fs", "-q", "-t", "ext4", "-d", files, image, "4M").Must(t)
	imaged := volumeNamed("imaged", &v1.VolumeSource{Image: &v1.VolumeImage{}})
	d.Create(t, imaged)
	upload := func() *harness.Cmd { return d.Coppice(t.Context(), "volume", "upload", imaged.Name, image) }
	for _, step := range []string{"receive image", "fill volume"} {
		d.CrashAfter(t, step, func() { _, _ = upload().Result() })
		d.AwaitCondition(t, imaged, v1.ConditionStalled, v1.ReasonAwaitingUpload)
		volumesOnHostAre(t, d, volume)
	}
	upload().Must(t)
	if got := d.Coppice(t.Context(), "volume", "get", imaged.Name, "/note").Must(t); got != "imaged" {
		t.Errorf("got %q", got)
	}
}

func volumeUserPIDs(sandbox *v1.Sandbox) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range paths {
		if groups, _ := os.ReadFile(path); strings.Contains(string(groups), "/"+sandbox.Status.Instance) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestAMountIsMadeAgainAfterItsLossOrARestart(t *testing.T) {
	t.Parallel()
	d := volumeDaemon(t)
	volume, sandbox := volumeWithNote(t, d)
	d.MustShell(t, sandbox, "dd if=/dev/urandom of=/data/big bs=1M count=8 conv=fsync; sync")
	// The kernel ends a mount whose mount point is removed from another namespace.
	harness.Must(t, os.Remove(fmt.Sprintf("/proc/%d/root/data", volumeUserPIDs(sandbox)[0])))
	harness.Eventually(t, func() error {
		var events corev1.EventList
		if err := d.Client.List(t.Context(), &events); err != nil || slices.ContainsFunc(events.Items, func(event corev1.Event) bool {
			return event.Reason == "Repaired" && strings.Contains(event.Message, "/data")
		}) {
			return err
		}
		return fmt.Errorf("no event tells of the repair: %v", events.Items)
	})
	volumeShows(t, d, sandbox, "cat /data/note", "kept")
	d.Await(t, volume, "counts the write", func() bool { return volume.Status.UsedBytes >= 8<<20 })

	d.Kill9()
	for _, pid := range volumeUserPIDs(sandbox) {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	harness.Must(t, d.Restart(t.Context()))
	volumeShows(t, d, sandbox, "cat /data/note", "kept")
	d.Await(t, sandbox, "has restarted", func() bool { return sandbox.Status.Restarts == 1 })
}

func TestVolumesDoNotForfeitThePoolNorWriteAtRest(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{})
	base := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "base"}}
	d.Patch(t, base, `{"warm":1}`)
	d.Await(t, base, "is warm", func() bool { return base.Status.Warm == 1 })
	volume := volumeNamed("still", nil)
	d.Create(t, volume)
	d.AwaitReady(t, volume)
	sandbox := d.NewSandbox(t, v1.SandboxSpec{Volumes: []v1.VolumeMount{{Name: volume.Name, Path: "/data"}}})
	metrics, err := d.Metrics(t.Context())
	if harness.Must(t, err); metrics.Sum("coppice_pool_hits_total") != 1 {
		t.Error("it started cold")
	}
	d.Await(t, volume, "has its user", func() bool { return volume.Status.UserCount == 1 })
	before := volume.ResourceVersion + " " + sandbox.ResourceVersion
	d.Kill9()
	harness.Must(t, d.Restart(t.Context()))
	volumeShows(t, d, sandbox, "grep -c ' /data ' /proc/mounts", "1")
	d.Coppice(t.Context(), "volume", "ls", volume.Name).Must(t)
	harness.Must(t, d.Reread(t.Context(), volume))
	harness.Must(t, d.Reread(t.Context(), sandbox))
	if after := volume.ResourceVersion + " " + sandbox.ResourceVersion; after != before {
		t.Errorf("a start of the daemon wrote status: %+v\n%+v", volume.Status, sandbox.Status)
	}
}

func TestAVolumeThatNoRecordOwnsIsQuarantinedAndNeverRecreated(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]string{"a new store": "store", "lost records": "host/claims.db"} {
		t.Run(name, func(t *testing.T) {
			d := volumeDaemon(t)
			volume, _ := volumeWithNote(t, d)
			d.Kill9()
			harness.Must(t, os.RemoveAll(filepath.Join(d.Dir, lost)))
			harness.Must(t, d.Restart(t.Context()))
			volumesOnHostAre(t, d)
			path := filepath.Join(d.Dir, "host", "disks", "quarantine", "volumes", volume.Status.Instance, "files", "note")
			if note, err := os.ReadFile(path); string(note) != "kept\n" {
				t.Errorf("the quarantined file reads %q, %v", note, err)
			}
			if lost != "store" {
				d.AwaitCondition(t, volume, v1.ConditionStalled, v1.ReasonVolumeLost)
				d.MustCall(t, http.MethodPost, "/sandboxes", `{"templateID":"base","volumeMounts":[{"name":"noted","path":"/data"}]}`, http.StatusConflict)
			}
		})
	}
}

func TestAVolumeWhoseFinalizerIsRemovedStaysUntilItIsUnmounted(t *testing.T) {
	t.Parallel()
	d := volumeDaemon(t)
	volume, sandbox := volumeWithNote(t, d)
	harness.Must(t, d.Client.Delete(t.Context(), volume))
	d.Kubectl(t.Context(), "patch", "volume", volume.Name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`).Must(t)
	d.AwaitCondition(t, sandbox, v1.ConditionStalled, v1.ReasonVolumeNotFound)
	volumeShows(t, d, sandbox, "cat /data/note", "kept")
	d.Coppice(t.Context(), "unmount", sandbox.Name, "/data").Must(t)
	volumesOnHostAre(t, d)
}
