//go:build linux

package freebsd

import (
	"bytes"
	"errors"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/test/harness"
)

func (d *daemon) snapshot(source *v1.Sandbox, path string) *v1.Snapshot {
	d.t.Helper()
	snapshot := snapshotNamed(string(hostdriver.NewID()))
	snapshot.Spec.Sandbox, snapshot.Spec.Path = source.Name, path
	harness.Eventually(d.t, func() error { return d.take(d.t.Context(), snapshot, source) })
	return snapshot
}

func (d *daemon) restore(object *v1.Sandbox, snapshot *v1.Snapshot) {
	d.t.Helper()
	object.Spec.Restore = &v1.Restore{Snapshot: snapshot.Name}
	var done *v1.RestoreStatus
	harness.Eventually(d.t, func() error {
		state, err := d.ReconcileSandbox(d.t.Context(), object, onlyBase)
		if done = state.Restored; err == nil && (done == nil || done.Snapshot != snapshot.Name) {
			return errors.New("it has not been restored")
		}
		return err
	})
	if done.Error != "" {
		d.t.Fatal(done.Error)
	}
}

func TestAJailIsRestoredExportedAndImportedAndAPurgeLeavesNothing(t *testing.T) {
	m := newMachine(t)
	d, source := m.serve(m.Host, nil), newObject()
	d.reconcile(source)
	source.Status.Phase = v1.SandboxRunning
	d.run(source, "mkdir work; echo first >work/note; sudo rm /etc/shells; sudo mv /usr/share/doc /usr/share/renamed")
	first, directory := d.snapshot(source, ""), d.snapshot(source, "/home/user/work")
	d.run(source, "echo second >work/note")
	second := d.snapshot(source, "")
	for _, step := range []struct {
		to   *v1.Snapshot
		want string
	}{{second, "second"}, {first, "first"}, {second, "second"}, {directory, "first"}} {
		d.run(source, "echo later >work/note; touch work/later")
		d.restore(source, step.to)
		d.prints(t, source, "ls -A work; cat work/note", "note\n"+step.want)
	}

	var archive bytes.Buffer
	must(t, d.ExportSnapshot(t.Context(), string(first.UID), &archive))
	imported := snapshotNamed(string(hostdriver.NewID()))
	imported.Spec.Import = &v1.SnapshotImport{}
	if d.take(t.Context(), imported, nil) == nil {
		t.Fatal("a snapshot was ready before its archive came")
	}
	must(t, d.ImportSnapshot(t.Context(), string(imported.UID), &archive))
	harness.Eventually(t, func() error { return d.take(t.Context(), imported, nil) })
	fork := newObject()
	fork.Spec.Template, fork.Spec.Snapshot = "", imported.Name
	harness.Eventually(t, func() error { _, err := d.ReconcileSandbox(t.Context(), fork, onlyBase); return err })
	d.prints(t, fork, "test ! -e /etc/shells && echo more >>work/note && cat work/note && ls /usr/share", "first\nmore\nmisc\nrenamed")

	d.stop()
	m.purge()
}
