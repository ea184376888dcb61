package state

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func volumeDeclared(t *testing.T, size string, source *v1.VolumeSource) *v1.Volume {
	t.Helper()
	volume := &v1.Volume{Spec: v1.VolumeSpec{Size: new(resource.MustParse(size)), Source: source}}
	shared.Create(t, volume)
	return volume
}

func volumeReady(t *testing.T, size string) *v1.Volume {
	t.Helper()
	volume := volumeDeclared(t, size, nil)
	shared.AwaitReady(t, volume)
	return volume
}

func volumeAtData(volume *v1.Volume) v1.SandboxSpec {
	return v1.SandboxSpec{Volumes: []v1.VolumeMount{{Name: volume.Name, Path: "/data"}}}
}

func volumeFile(t *testing.T, volume *v1.Volume, path string) string {
	t.Helper()
	return shared.Coppice(t.Context(), "volume", "get", volume.Name, path).Must(t)
}

func volumeCommandFails(t *testing.T, cmd *harness.Cmd, saying ...string) {
	t.Helper()
	result, err := cmd.Result()
	if harness.Must(t, err); result.ExitCode == 0 {
		t.Errorf("%s succeeded: %s", cmd, result)
	}
	says(t, result.Stderr, saying...)
}

func TestAVolumeHoldsItsSizeAndGrowsWhileMounted(t *testing.T) {
	t.Parallel()
	volume := volumeReady(t, "16Mi")
	sandbox := shared.NewSandbox(t, volumeAtData(volume))
	const write = "dd if=/dev/urandom of=/data/big bs=1M count=24 conv=fsync 2>/dev/null && echo fits || echo full"
	prints(t, shared, sandbox, write, "full")
	volumeCommandFails(t, shared.Coppice(t.Context(), "volume", "put", volume.Name, "-", "/more").Input(strings.Repeat("0123456789", 1<<20)), "the volume is full")
	shared.Coppice(t.Context(), "volume", "resize", volume.Name, "96Mi").Must(t)
	prints(t, shared, sandbox, write, "fits")
	volumeCommandFails(t, shared.Coppice(t.Context(), "volume", "resize", volume.Name, "32Mi"), "cannot shrink", "96Mi")
	says(t, shared.Kubectl(t.Context(), "get", "volume", volume.Name).Must(t), "96Mi", "Available")
}

func TestAVolumeOutlastsItsDeletionWhileASandboxNamesIt(t *testing.T) {
	t.Parallel()
	volume := volumeReady(t, "16Mi")
	sandbox := shared.NewSandbox(t, volumeAtData(volume))
	shared.MustShell(t, sandbox, "echo kept > /data/note")
	shared.Patch(t, sandbox, `{"paused":true,"pause":{"memory":false}}`)
	shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
	says(t, shared.MustCall(t, http.MethodDelete, "/volumes/"+volume.Status.VolumeID, "", http.StatusConflict), sandbox.Name)

	harness.Must(t, shared.Client.Delete(t.Context(), volume))
	says(t, shared.AwaitCondition(t, volume, v1.ConditionReconciling, v1.ReasonInUse), sandbox.Name)
	if !slices.Equal(volume.Status.Users, []string{sandbox.Name}) {
		t.Errorf("its users are %v", volume.Status.Users)
	}
	shared.Patch(t, sandbox, `{"paused":false}`)
	shared.AwaitReady(t, sandbox)
	prints(t, shared, sandbox, "cat /data/note", "kept")

	other := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.Patch(t, other, fmt.Sprintf(`{"volumes":[{"name":%q,"path":"/data"}]}`, volume.Name))
	shared.AwaitCondition(t, other, v1.ConditionStalled, v1.ReasonVolumeNotFound)
	shared.Patch(t, other, `{"volumes":null}`)
	shared.Patch(t, sandbox, `{"volumes":null}`)
	shared.AwaitGone(t, volume)
	prints(t, shared, sandbox, "ls /data", "")
}

func TestASandboxAndItsCommandWaitForTheirVolume(t *testing.T) {
	t.Parallel()
	volume := &v1.Volume{ObjectMeta: metav1.ObjectMeta{Name: "comes-late"}}
	sandbox := &v1.Sandbox{Spec: volumeAtData(volume)}
	sandbox.Spec.Command = []string{"/bin/sh", "-c", "echo ran > /data/proof"}
	shared.Create(t, sandbox)
	says(t, shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonVolumeNotFound), "comes-late")
	shared.Create(t, volume)
	shared.Await(t, sandbox, "has run its command", func() bool { return sandbox.Status.Command != nil })
	if got := volumeFile(t, volume, "/proof"); got != "ran\n" || volume.Spec.Size.String() != "10Gi" {
		t.Errorf("got %q in a volume of %s", got, volume.Spec.Size)
	}
}

func TestAVolumeStartsWithTheFilesOfASnapshotThatWaitsForIt(t *testing.T) {
	t.Parallel()
	source := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.MustShell(t, source, `mkdir ~/work; cd ~/work; echo kept > note; chmod 640 note; ln note twin; ln -s /etc/passwd link
		head -c 20971520 /dev/urandom > big; ln -s / ~/way`)
	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: source.Name}}
	shared.Create(t, snapshot)
	shared.AwaitReady(t, snapshot)
	for _, path := range []string{"/home/user/way/etc", "/missing"} {
		volumeCommandFails(t, shared.Coppice(t.Context(), "volume", "create", "no-folder", "--from-snapshot", snapshot.Name, "--from-path", path), "has no folder")
	}

	volume := volumeDeclared(t, "16Mi", &v1.VolumeSource{Snapshot: snapshot.Name, Path: "/home/user/work"})
	says(t, shared.AwaitCondition(t, volume, v1.ConditionStalled, v1.ReasonFillFailed), "raise the volume's size")
	harness.Must(t, shared.Client.Delete(t.Context(), snapshot))
	says(t, shared.AwaitCondition(t, snapshot, v1.ConditionReconciling, v1.ReasonInUse), volume.Name)
	shared.Patch(t, volume, `{"size":"64Mi"}`)
	shared.AwaitReady(t, volume)
	shared.AwaitGone(t, snapshot)
	prints(t, shared, shared.NewSandbox(t, volumeAtData(volume)),
		`cd /data; touch own; cat note; readlink link; [ note -ef twin ] && ls -l note | cut -c1-10; wc -c < big | xargs`, "kept\n/etc/passwd\n-rw-r-----\n20971520")
	if volume.Status.UsedBytes < 20<<20 {
		t.Errorf("status says that it holds %d bytes", volume.Status.UsedBytes)
	}
}

func TestAVolumeStartsWithAFolderOfATemplate(t *testing.T) {
	t.Parallel()
	volume := volumeDeclared(t, "64Mi", &v1.VolumeSource{Template: "base", Path: "/etc"})
	shared.AwaitReady(t, volume)
	prints(t, shared, shared.NewSandbox(t, volumeAtData(volume)), "cmp /etc/group /data/group && touch /data/own && ls -ln /data/group | awk '{print $3}'", "0")
	shared.AwaitCondition(t, volumeDeclared(t, "16Mi", &v1.VolumeSource{Template: "missing"}), v1.ConditionStalled, v1.ReasonTemplateNotFound)
}

func TestAVolumeIsUsedFromTheCommandLine(t *testing.T) {
	t.Parallel()
	coppice := func(args ...string) *harness.Cmd { return shared.Coppice(t.Context(), args...) }
	says(t, coppice("volume", "create", "By_Hand", "--size", "32Mi").Must(t), "volume/by-hand-", "created")
	local := filepath.Join(t.TempDir(), "rows.csv")
	harness.Must(t, os.WriteFile(local, []byte("a,b\n"), 0o600))
	coppice("volume", "put", "By_Hand", local, "/raw/").Must(t)

	sandbox := shared.NewSandbox(t, v1.SandboxSpec{})
	coppice("mount", sandbox.Name, "By_Hand", "/data").Must(t)
	shared.MustShell(t, sandbox, `echo c,d >> /data/raw/rows.csv; touch /data/raw/$'\e[2J'`)
	coppice("unmount", sandbox.Name, "/data/").Must(t)
	prints(t, shared, sandbox, "ls /data", "")

	says(t, coppice("volume", "ls", "By_Hand", "/raw").Must(t), "rows.csv", "0644", "1000:1000", `"\x1b[2J"`)
	coppice("volume", "get", "By_Hand", "/raw/rows.csv", filepath.Dir(local)).Must(t)
	if text, err := os.ReadFile(local); string(text) != "a,b\nc,d\n" {
		t.Errorf("got %q, %v", text, err)
	}
	coppice("volume", "rm", "By_Hand", "/raw").Must(t)
	volumeCommandFails(t, coppice("volume", "ls", "By_Hand", "/raw"), "does not exist")
	volumeCommandFails(t, coppice("volume", "ls", "nobody"), `no volume "nobody"`)
}

func TestABadVolumeOrMountIsRefusedWithItsFix(t *testing.T) {
	t.Parallel()
	for manifest, fix := range map[string]string{
		`Volume, spec: {size: 1GB}`:                                                       "write 1Gi",
		`Volume, spec: {size: 1e999999999}`:                                               "between 16Mi and 64Ti",
		`Volume, spec: {source: {template: a, snapshot: b}}`:                              "exactly one",
		`Volume, spec: {source: {image: {}, path: /a}}`:                                   "only with snapshot or template",
		`Volume, spec: {source: {bucket: {endpoint: s3.test, name: data, secret: keys}}}`: "starts with https://",
		`Sandbox, spec: {volumes: [{name: a, path: data}]}`:                               "absolute path",
		`Sandbox, spec: {volumes: [{name: a, path: /a/../proc}]}`:                         `"." or ".."`,
		`Sandbox, spec: {volumes: [{name: a, path: /usr/}]}`:                              "system",
		`Sandbox, spec: {volumes: [{name: a, path: /run/coppice}]}`:                       "system",
		`Sandbox, spec: {volumes: [{name: a, path: /a}, {name: b, path: /a/b}]}`:          "nest",
		`Sandbox, spec: {volumes: [{name: My_Data, path: /a}]}`:                           "coppice get volumes",
	} {
		volumeCommandFails(t, shared.Kubectl(t.Context(), "create", "-f", "-").Input("---\n{apiVersion: coppice.dev/v1, metadata: {name: bad}, kind: "+manifest+"}"), fix)
	}
	volumeCommandFails(t, shared.Kubectl(t.Context(), "patch", "volume", volumeReady(t, "16Mi").Name, "--type=merge", "-p", `{"spec":{"source":{"template":"base"}}}`), "cannot be changed")
}

func TestAVolumeWithEmptyFieldsAndNoSecretSaysSoAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	shared.Kubectl(t.Context(), "apply", "-f", "-").Input(`
apiVersion: coppice.dev/v1
kind: Volume
metadata: {name: keyless}
spec:
  size: 0.5Gi
  source: {bucket: {endpoint: "http://127.0.0.1:1", name: data, prefix: "", region: "", secret: absent}}`).Must(t)
	volume := &v1.Volume{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "keyless"}}
	says(t, shared.AwaitCondition(t, volume, v1.ConditionStalled, v1.ReasonSecretNotFound), `"absent"`, v1.SecretAccessKeyID)
	volumeCommandFails(t, shared.Coppice(t.Context(), "volume", "ls", volume.Name), "S3 client")
	shared.Delete(t, volume)
}
