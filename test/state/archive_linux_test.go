package state

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/archive"
	"coppice.dev/coppice/test/harness"
)

const (
	archiveWork = `head -c 300000 /dev/urandom >data; chmod 2751 data; ln data hard; ln -s /etc/shadow soft; truncate -s 100G holes
		mv /shipped/moved /shipped/renamed; rm -r /shipped/deleted; mkdir /shipped/deleted`
	archiveListing = `sha256sum data; stat -c '%N %a %U %h %s %y' data hard soft holes; ls -R /shipped`
)

func archiveRefused(t *testing.T, d *harness.Daemon, args ...string) string {
	t.Helper()
	result, err := d.Coppice(t.Context(), args...).Result()
	harness.Must(t, err)
	if result.ExitCode == 0 {
		t.Errorf("coppice %v succeeded", args)
	}
	return result.Stderr
}

func TestAnExportStartsOnAnInstallationThatNeverHadItsTemplate(t *testing.T) {
	t.Parallel()
	small := shared.Import(t, harness.SmallArchive(t).File(t))
	source := shared.NewSandbox(t, v1.SandboxSpec{Snapshot: small.Name, Env: map[string]string{"KEPT": "yes"}, Resources: v1.Resources{Processes: new(int32(99))}})
	want := shared.MustShell(t, source, archiveWork+"\n"+archiveListing)
	file := filepath.Join(t.TempDir(), "work.coppice")
	shared.Coppice(t.Context(), "export", source.Name, file).Must(t)

	other := harness.New(t, harness.Options{})
	imported := other.Import(t, file)
	fork := forkOf(t, other, imported)
	prints(t, other, fork, archiveListing+"; echo $KEPT", want+"yes")
	if got := imported.Status; got.Template != "small" || *got.Resources.Processes != 99 || len(got.Lineage) != 2 ||
		got.Lineage[0].SandboxID != source.Status.SandboxID || got.Lineage[1].Snapshot != small.Name {
		t.Errorf("the import's status is %+v", got)
	}

	// And back, through pipes and with no data folder, to a Snapshot that was declared with its checksum.
	piped := other.Coppice(t.Context(), "export", "snapshot/"+imported.Name).Must(t)
	declared := &v1.Snapshot{Spec: v1.SnapshotSpec{Import: &v1.SnapshotImport{SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(piped)))}}}
	shared.Create(t, declared)
	says(t, shared.AwaitCondition(t, declared, v1.ConditionReady, v1.ReasonAwaitingUpload), "coppice import FILE "+declared.Name)
	says(t, archiveRefused(t, shared, "import", file, declared.Name), "SHA-256", declared.Spec.Import.SHA256)
	harness.Command(t.Context(), harness.Path("bin", "coppice"), "import", "--api-url", shared.URL, "--api-key", shared.APIKey, "-", declared.Name).Input(piped).Must(t)
	prints(t, shared, forkOf(t, shared, declared), archiveListing, strings.TrimSpace(want))
	says(t, archiveRefused(t, shared, "import", file, declared.Name), "already")
}

func TestADirectorysSnapshotTravelsToo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.Command(t.Context(), "sh", "-ec", `cd "$0"; mkdir -m 755 work; echo carried >work/note; tar -C work -czf .coppice-directory.tar.gz .`, dir).Must(t)
	packed, err := os.ReadFile(filepath.Join(dir, ".coppice-directory.tar.gz"))
	harness.Must(t, err)
	a := harness.SmallArchive(t)
	a.Layer = []byte(harness.Command(t.Context(), "tar", "-C", dir, "-cf", "-", ".coppice-directory.tar.gz").Must(t))
	a.Snapshot["sizeBytes"], a.Snapshot["directory"] = len(packed), map[string]string{"path": "/srv/work", "sha256": fmt.Sprintf("%x", sha256.Sum256(packed))}
	file, sandbox := filepath.Join(dir, "again"), shared.NewSandbox(t, v1.SandboxSpec{})
	shared.Coppice(t.Context(), "export", shared.Import(t, a.File(t)).ID(), file).Must(t)
	shared.Coppice(t.Context(), "restore", sandbox.Name, shared.Import(t, file).Name).Must(t)
	prints(t, shared, sandbox, "cat /srv/work/note", "carried")
}

func TestAFailedExportLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	small := shared.Import(t, harness.SmallArchive(t).File(t))
	sandbox := forkOf(t, shared, small)
	shared.MustShell(t, sandbox, `printf -v name %0250d 0; for i in {1..140}; do mkdir $name && cd $name; done 2>/dev/null`)
	dir := t.TempDir()
	file := filepath.Join(dir, "old")
	harness.Must(t, os.WriteFile(file, []byte("old"), 0o600))
	says(t, archiveRefused(t, shared, "export", sandbox.Name, file), "did not finish", "a path is longer than")
	says(t, archiveRefused(t, shared, "export", "nothing", file), "no sandbox", "snapshot")
	left, listErr := os.ReadDir(dir)
	if content, err := os.ReadFile(file); string(content) != "old" || len(left) != 1 {
		t.Errorf("the folder has %v, and the file %.20q (%v)", left, content, errors.Join(listErr, err))
	}
}

func archiveTar(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		harness.Must(t, w.WriteHeader(&header))
		_, err := w.Write(make([]byte, header.Size))
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	return out.Bytes()
}

func TestARefusedArchiveSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{Flags: []string{"--import-limit", "16Mi"}})
	outside, tiny := t.TempDir(), archiveTar(t, tar.Header{Name: "tiny", Size: 1})
	edited := func(change func(*harness.Archive)) string {
		a := harness.SmallArchive(t)
		a.Image = tiny
		change(a)
		return a.File(t)
	}
	rewritten := func(change func([]byte) []byte) string {
		file := edited(func(*harness.Archive) {})
		content, err := os.ReadFile(file)
		harness.Must(t, errors.Join(err, os.WriteFile(file, change(content), 0o600)))
		return file
	}
	bomb := archiveTar(t, tar.Header{Name: "bomb", Size: 17 << 20})
	escape := archiveTar(t, tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: outside}, tar.Header{Name: "link/file", Size: 1})
	for _, c := range []struct{ file, cause string }{
		{rewritten(func(b []byte) []byte { return b[:len(b)-10] }), "ends too soon"},
		{rewritten(func(b []byte) []byte { b[len(b)-3] ^= 1; return b }), "checksum does not match"},
		{rewritten(func(b []byte) []byte { return bytes.Replace(b, []byte("archive 1"), []byte("archive 2"), 1) }), "version 2"},
		{rewritten(func([]byte) []byte { return make([]byte, 32<<20) }), "coppice export"},
		{edited(func(a *harness.Archive) { a.Manifest.OS = "freebsd" }), "freebsd"},
		{edited(func(a *harness.Archive) { a.Manifest.Overlay = false }), "kind that this host's disks have"},
		{edited(func(a *harness.Archive) { a.Image = bomb }), "--import-limit is 16Mi"},
		{edited(func(a *harness.Archive) { a.Layer = bomb }), "--import-limit is 16Mi"},
		{edited(func(a *harness.Archive) { a.Image = escape }), "a link or a file"},
		{edited(func(a *harness.Archive) { a.Layer = escape }), "a link or a file"},
		{edited(func(a *harness.Archive) { a.Snapshot["gpus"] = 1 }), "gpus"},
		{edited(func(a *harness.Archive) { a.Snapshot["env"] = map[string]string{"A=B": ""} }), "cannot contain '='"},
		{edited(func(a *harness.Archive) { a.Snapshot["size"].(map[string]any)["memory"] = -1 }), "resources.memory"},
		{edited(func(a *harness.Archive) { a.Snapshot["template"] = "\x1b[2J" }), "control character"},
	} {
		says(t, archiveRefused(t, d, "import", c.file), c.cause)
	}
	d.AwaitStored(t, 0)
	harness.Eventually(t, func() error {
		var list v1.SnapshotList
		harness.Must(t, d.Client.List(t.Context(), &list))
		images := harness.Command(t.Context(), "find", filepath.Join(d.Dir, "host", "images"), outside, "-mindepth", "1", "-not", "-type", "l", "-not", "-name", "*lock").Must(t)
		if len(list.Items) > 0 || images != "" {
			return fmt.Errorf("%d snapshots and the files %q are left", len(list.Items), images)
		}
		return nil
	})
}

func TestAnImportedImageCannotPoseAsOneThatTheHostHas(t *testing.T) {
	t.Parallel()
	secret := harness.SmallArchive(t)
	secret.Image = append(archiveTar(t, tar.Header{Name: "secret", Mode: 0o644})[:512], secret.Image...)
	owner := shared.Import(t, secret.File(t))
	sum := fmt.Sprintf("%x", sha256.Sum256(secret.Image))

	impostor := harness.SmallArchive(t)
	impostor.Manifest.Image = archive.ImportedDigest(sum)
	impostor.Snapshot["revision"].(map[string]any)["image"] = impostor.Manifest.Image
	prints(t, shared, forkOf(t, shared, shared.Import(t, impostor.File(t))), "[ -e /secret ] || echo absent", "absent")
	impostor.Manifest.ImageSHA256 = sum
	says(t, archiveRefused(t, shared, "import", impostor.File(t)), "not the one that its manifest names")
	prints(t, shared, forkOf(t, shared, owner), "ls /secret", "/secret")
}

func TestColdAfterIsRefusedByNameWithoutABucket(t *testing.T) {
	t.Parallel()
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{Lifecycle: v1.Lifecycle{ColdAfter: &metav1.Duration{Duration: 1e9}}}}
	shared.Create(t, sandbox)
	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name, ColdAfter: &metav1.Duration{Duration: 1e9}}}
	shared.Create(t, snapshot)
	says(t, shared.AwaitCondition(t, sandbox, v1.ConditionStalled, v1.ReasonUnsupported), "coldAfter", "--cold-bucket")
	says(t, shared.AwaitCondition(t, snapshot, v1.ConditionStalled, v1.ReasonUnsupported), "coldAfter", "--cold-bucket")
}
