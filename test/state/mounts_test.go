package state

import (
	"fmt"
	"net/http"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func mountByRoute(t *testing.T, sandbox *v1.Sandbox, volume *v1.Volume, path string, want int) string {
	t.Helper()
	return shared.MustCall(t, http.MethodPost, "/sandboxes/"+sandbox.Status.SandboxID+"/mounts", fmt.Sprintf(`{"name":%q,"path":%q}`, volume.Name, path), want)
}

func TestAMountComesAndGoesWhileTheSandboxRunsOrIsPaused(t *testing.T) {
	t.Parallel()
	volume, sandbox := volumeReady(t, "16Mi"), shared.NewSandbox(t, v1.SandboxSpec{})
	route := "/sandboxes/" + sandbox.Status.SandboxID
	says(t, mountByRoute(t, sandbox, volume, "/mnt/a b/", http.StatusCreated), volume.Name)
	mountByRoute(t, sandbox, volume, "/mnt/a b", http.StatusCreated)
	says(t, mountByRoute(t, sandbox, volumeReady(t, "16Mi"), "/mnt/a b", http.StatusConflict), "unmount")
	shared.MustShell(t, sandbox, `cd "/mnt/a b"; echo kept > note; sleep 600 < note > /dev/null 2>&1 &`)

	shared.MustCall(t, http.MethodPost, route+"/pause", "", http.StatusNoContent)
	shared.MustCall(t, http.MethodDelete, route+"/mounts?path=/mnt/a+b", "", http.StatusNoContent)
	shared.MustCall(t, http.MethodDelete, route+"/mounts?path=/mnt/a+b", "", http.StatusNotFound)
	mountByRoute(t, sandbox, volume, "/data", http.StatusCreated)
	shared.Coppice(t.Context(), "resume", sandbox.Name).Must(t)
	prints(t, shared, sandbox, `ls "/mnt/a b"; cat /data/note`, "kept")
	harness.Must(t, shared.Reread(t.Context(), sandbox))
	if want := (v1.VolumeMount{Name: volume.Name, Path: "/data"}); len(sandbox.Status.Volumes) != 1 || sandbox.Status.Volumes[0] != want || sandbox.Status.Restarts != 0 {
		t.Errorf("its status is %+v", sandbox.Status)
	}
}

func TestReadOnlyHoldsForRootAndFollowsTheVolume(t *testing.T) {
	t.Parallel()
	volume := volumeReady(t, "16Mi")
	spec := volumeAtData(volume)
	spec.Volumes = append(spec.Volumes, v1.VolumeMount{Name: volume.Name, Path: "/view", ReadOnly: true})
	sandbox := shared.NewSandbox(t, spec)
	const try = `for d in /data /view; do sudo touch $d/new 2>/dev/null && echo $d; done; cat /view/note`
	shared.MustShell(t, sandbox, "echo kept > /data/note")
	prints(t, shared, sandbox, try, "/data\nkept")

	shared.Patch(t, volume, `{"readOnly":true}`)
	shared.Await(t, sandbox, "has it read-only", func() bool { return sandbox.Status.Volumes[0].ReadOnly })
	prints(t, shared, sandbox, try, "kept")
	volumeCommandFails(t, shared.Coppice(t.Context(), "volume", "rm", volume.Name, "/note"), "read-only")
	shared.MustCall(t, http.MethodPost, "/sandboxes/"+sandbox.Status.SandboxID+"/mounts",
		fmt.Sprintf(`{"name":%q,"path":"/typo","read_only":true}`, volume.Name), http.StatusBadRequest)
}

func TestALinkAtTheMountPointIsRefusedAndHarmsNothing(t *testing.T) {
	t.Parallel()
	volume := volumeReady(t, "16Mi")
	sandbox := shared.NewSandbox(t, volumeAtData(volume))
	shared.MustShell(t, sandbox, "ln -s /etc ~/link; touch ~/file /data/note")
	for _, path := range []string{"/home/user/link", "/home/user/link/beneath", "/home/user/file"} {
		says(t, mountByRoute(t, sandbox, volume, path, http.StatusBadRequest), path)
	}
	harness.Must(t, shared.Reread(t.Context(), sandbox))
	if len(sandbox.Spec.Volumes) != 1 {
		t.Errorf("a refused mount stays in %v", sandbox.Spec.Volumes)
	}

	shared.Patch(t, sandbox, fmt.Sprintf(`{"volumes":[{"name":%q,"path":"/home/user/link"},{"name":%[1]q,"path":"/data"},{"name":"missing","path":"/other"}]}`, volume.Name))
	says(t, shared.AwaitCondition(t, sandbox, v1.ConditionStalled, v1.ReasonVolumeNotFound), "/home/user/link", `"missing"`)
	shared.AwaitReady(t, sandbox)
	prints(t, shared, sandbox, "ls /data; ls -d /etc/passwd /etc/beneath /etc/note 2>/dev/null || true", "note\n/etc/passwd")

	refusal := shared.MustCall(t, http.MethodPost, "/sandboxes", fmt.Sprintf(`{"templateID":"base","volumeMounts":[{"name":%q,"path":"/etc/passwd"}]}`, volume.Name), http.StatusBadRequest)
	says(t, refusal, "/etc/passwd")
}

func TestASnapshotLeavesVolumesOutAndARestoreKeepsThem(t *testing.T) {
	t.Parallel()
	volume := volumeReady(t, "16Mi")
	sandbox := shared.NewSandbox(t, volumeAtData(volume))
	shared.MustShell(t, sandbox, "echo kept > /data/note")
	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}
	shared.Create(t, snapshot)
	shared.AwaitReady(t, snapshot)
	prints(t, shared, shared.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name}), "ls /data", "")

	shared.Coppice(t.Context(), "restore", sandbox.Name, snapshot.Name).Must(t)
	prints(t, shared, sandbox, "cat /data/note", "kept")
	spec := volumeAtData(volume)
	spec.Snapshot = snapshot.Name
	prints(t, shared, shared.NewSandbox(t, spec), "cat /data/note", "kept")
}

func TestNoWriteFallsBeneathAMountThatIsReplaced(t *testing.T) {
	t.Parallel()
	volume := volumeReady(t, "16Mi")
	sandbox := shared.NewSandbox(t, volumeAtData(volume))
	shared.MustShell(t, sandbox, `sudo timeout 60 sh -c 'until [ -e /tmp/stop ]; do true >/data/note; done; touch /tmp/stopped' >/dev/null 2>&1 &
		until [ -e /data/note ]; do sleep 0.01; done`)
	for _, readOnly := range []bool{true, false, true, false} {
		shared.Patch(t, volume, fmt.Sprintf(`{"readOnly":%t}`, readOnly))
		shared.Await(t, sandbox, "has it remounted", func() bool { return sandbox.Status.Volumes[0].ReadOnly == readOnly })
	}
	shared.MustShell(t, sandbox, "touch /tmp/stop; until [ -e /tmp/stopped ]; do sleep 0.01; done")
	shared.Coppice(t.Context(), "unmount", sandbox.Name, "/data").Must(t)
	prints(t, shared, sandbox, "ls /data", "")
}
