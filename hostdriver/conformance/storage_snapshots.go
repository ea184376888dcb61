package conformance

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"coppice.dev/coppice/hostdriver"
)

// bulk is more than half of smallQuota, so that two do not fit.
const bulk = smallQuota * 5 / 8

// lending runs checks in a callback. A failed one must not unwind through the driver, which has to clear up.
func (t *storageTrial) lending(checks func()) error { return t.attempt(func(*trial) { checks() }) }

func (t *storageTrial) readRoot(id hostdriver.ID, checks func(root string)) {
	t.must(t.snapshots().ReadRoot(t.ctx, id, t.image, func(root string) error {
		return t.lending(func() { checks(root) })
	}), "reading a snapshot's root")
}

func (t *storageTrial) names(folder string) []string {
	entries, err := os.ReadDir(folder)
	t.must(err, "listing files")
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

const keptMode = os.ModeSetuid | 0o750

// furnish makes files whose details a copy could lose.
func (t *storageTrial) furnish(folder string) {
	file := filepath.Join(folder, "kept")
	t.must(errors.Join(
		os.WriteFile(file, []byte("kept"), 0o600), os.Chown(file, 1234, 5678), os.Chmod(file, keptMode),
		os.Link(file, file+"-too"), os.Symlink("/nowhere", file+"-link"),
	), "making files")
}

func (t *storageTrial) requireFurnished(folder string) {
	file := filepath.Join(folder, "kept")
	text, readErr := os.ReadFile(file)
	info, statErr := os.Lstat(file)
	twin, twinErr := os.Lstat(file + "-too")
	target, linkErr := os.Readlink(file + "-link")
	t.must(errors.Join(readErr, statErr, twinErr, linkErr), "looking at kept files")
	owner := info.Sys().(*syscall.Stat_t)
	t.require(string(text) == "kept" && info.Mode() == keptMode && owner.Uid == 1234 && owner.Gid == 5678,
		"a file came back as %q, %v, %d:%d", text, info.Mode(), owner.Uid, owner.Gid)
	t.require(os.SameFile(info, twin) && target == "/nowhere", "a hard link was split, or a symbolic one leads to %q", target)
}

func (t *storageTrial) requireSize(id hostdriver.ID, about int64) {
	size, err := t.snapshots().Size(t.ctx, id)
	t.must(err, "measuring a snapshot")
	t.require(size >= about*3/4 && size <= about+2*mebibyte, "a snapshot with %d new bytes is said to hold %d", about, size)
}

func snapshotKeepsFiles(t *storageTrial) {
	id := hostdriver.NewID()
	files := filesOf(t.create(id))
	t.furnish(files)
	t.leaveNote(files, "before")
	t.must(fill(files, "bulk", mebibyte), "writing to a disk")
	snapshot := t.take(id)
	t.leaveNote(files, "after")
	t.must(errors.Join(os.Remove(filepath.Join(files, "kept")), os.Remove(filepath.Join(files, "bulk"))), "removing files")
	t.require(t.snapshots().Take(t.ctx, snapshot, id) != nil, "a second snapshot was taken under one id")

	t.must(t.reopen(), "opening the driver again")
	t.requireListed("snapshots", t.snapshots(), snapshot)
	t.requireSize(snapshot, mebibyte)
	var ofImage []string
	t.must(t.snapshots().Read(t.ctx, snapshot, t.image, func(layer hostdriver.Layer) error {
		return t.lending(func() {
			t.requireFurnished(layer.Path)
			t.requireNote(layer.Path, "before")
			t.requireNote(layer.ImagePath, "")
			ofImage = t.names(layer.ImagePath)
			t.require(len(ofImage) > 0, "the image is empty")
			t.require(layer.Overlay != slices.Contains(t.names(layer.Path), ofImage[0]), "a layer with Overlay %v has %v", layer.Overlay, t.names(layer.Path))
		})
	}), "reading a snapshot")
	t.readRoot(snapshot, func(root string) {
		t.requireFurnished(root)
		t.require(slices.Contains(t.names(root), ofImage[0]), "the root lacks the image's %s", ofImage[0])
		t.require(os.WriteFile(filepath.Join(root, "note"), nil, 0o600) != nil, "a snapshot's root was written to")
	})
	fork := filesOf(t.fork(hostdriver.NewID(), snapshot))
	t.requireFurnished(fork)
	t.requireNote(fork, "before")
	t.requireNote(files, "after")
	_, err := t.snapshots().Clone(t.ctx, id, snapshot, t.image, smallQuota)
	t.require(err != nil, "a clone took the place of a disk")
	t.requireNote(files, "after")
}

func missingSnapshotIsNotFound(t *storageTrial) {
	id, absent, snapshot := hostdriver.NewID(), hostdriver.NewID(), t.newSnapshotID()
	t.made = append(t.made, absent)
	files := filesOf(t.create(id))
	t.leaveNote(files, "kept")
	t.requireNotFound(t.snapshots().Take(t.ctx, snapshot, absent), "a snapshot of no disk")
	_, err := t.snapshots().Size(t.ctx, snapshot)
	t.requireNotFound(err, "measuring no snapshot")
	_, err = t.snapshots().Clone(t.ctx, absent, snapshot, t.image, smallQuota)
	t.requireNotFound(err, "cloning no snapshot")
	t.requireNotFound(t.snapshots().Restore(t.ctx, id, snapshot, t.image, smallQuota), "restoring to no snapshot")
	t.requireNotFound(t.snapshots().Read(t.ctx, snapshot, t.image, func(hostdriver.Layer) error { return nil }), "reading no snapshot")
	t.requireNotFound(t.snapshots().ReadRoot(t.ctx, snapshot, t.image, func(string) error { return nil }), "reading no snapshot's root")
	t.must(t.snapshots().Destroy(t.ctx, snapshot), "destroying no snapshot")
	t.requireNotFound(t.snapshots().Restore(t.ctx, absent, t.take(id), t.image, smallQuota), "restoring no disk")
	t.requireNote(files, "kept")
	t.requireDisks(t.disks(), id)
}

// holdBulk returns a snapshot that alone holds bulk bytes of a disk.
func (t *storageTrial) holdBulk(id hostdriver.ID, files string) hostdriver.ID {
	t.must(fill(files, "bulk", bulk), "writing within a quota")
	snapshot := t.take(id)
	t.must(os.Remove(filepath.Join(files, "bulk")), "removing a file")
	return snapshot
}

func quotaCountsSnapshots(t *storageTrial) {
	id, forkID := hostdriver.NewID(), hostdriver.NewID()
	files := filesOf(t.create(id))
	snapshot := t.holdBulk(id, files)
	t.awaitUsed(t.disks(), id, bulk*3/4, smallQuota)
	t.requireOverQuota(fill(files, "more", smallQuota*7/8))
	if err := t.snapshots().Take(t.ctx, t.newSnapshotID(), id); !errors.Is(err, hostdriver.ErrFull) {
		t.must(err, "taking a snapshot of a disk at its quota")
	}

	fork := filesOf(t.fork(forkID, snapshot))
	t.awaitUsed(t.disks(), forkID, 0, mebibyte)
	t.must(fill(fork, "own", bulk), "writing to a fork within its quota")
	t.requireOverQuota(fill(fork, "more", smallQuota))
}

func quotaOutlastsRestore(t *storageTrial) {
	id := hostdriver.NewID()
	files := filesOf(t.create(id))
	empty := t.take(id)
	full := t.holdBulk(id, files)
	t.restore(id, empty)
	t.must(t.reopen(), "opening the driver again")
	t.must(t.disks().SetQuota(t.ctx, id, smallQuota), "setting the same quota")
	t.awaitUsed(t.disks(), id, bulk*3/4, smallQuota)
	t.requireOverQuota(fill(files, "more", smallQuota*7/8))

	t.restore(id, full)
	t.must(errors.Join(t.snapshots().Destroy(t.ctx, empty), t.snapshots().Destroy(t.ctx, full)), "destroying snapshots")
	t.await(func() error { return os.Remove(filepath.Join(files, "bulk")) })
	t.await(func() error { return fill(files, "new", bulk) })
}

func snapshotIsWritten(t *storageTrial) {
	id := t.newSnapshotID()
	write := func(fillLayer func(folder string) error) error {
		return t.snapshots().Write(t.ctx, id, t.image, smallQuota/4, func(layer hostdriver.Layer) (err error) {
			failed := t.lending(func() {
				t.require(len(t.names(layer.ImagePath)) > 0, "the image is empty")
				t.requireNote(layer.Path, "")
				t.leaveNote(layer.Path, "written")
				err = fillLayer(layer.Path)
			})
			return errors.Join(failed, err)
		})
	}
	t.requireOverQuota(write(func(folder string) error { return fill(folder, "bulk", smallQuota) }))
	t.requireListed("snapshots", t.snapshots())
	t.must(write(func(folder string) error {
		t.furnish(folder)
		return fill(folder, "bulk", mebibyte)
	}), "writing a snapshot")

	t.must(t.reopen(), "opening the driver again")
	t.requireListed("snapshots", t.snapshots(), id)
	t.requireDisks(t.disks())
	t.requireSize(id, mebibyte)
	fork := filesOf(t.fork(hostdriver.NewID(), id))
	// A snapshot that comes back from an archive has its old id, while forks of it may still run.
	t.must(t.snapshots().Destroy(t.ctx, id), "destroying a snapshot")
	t.must(write(func(string) error { return nil }), "writing a snapshot again")
	t.requireFurnished(fork)
	t.readRoot(id, func(root string) {
		t.requireNote(root, "written")
		t.require(!slices.Contains(t.names(root), "kept"), "a snapshot has the files of an earlier one")
	})
}

func quarantineKeepsDependants(t *storageTrial) {
	f := newFamily(t)
	source := f.create()
	first, second := f.take(source), f.take(source)
	f.fork(hostdriver.NewID(), second)
	diskPath, err := t.disks().Quarantine(t.ctx, source)
	t.must(err, "quarantining a disk")
	snapshotPath, err := t.snapshots().Quarantine(t.ctx, second)
	t.must(err, "quarantining a snapshot")
	again, err := t.snapshots().Quarantine(t.ctx, second)
	t.require(err == nil && again == snapshotPath, "a second quarantine gave %q, %v", again, err)
	diskFiles, snapshotFiles := f.disks[source], f.snapshots[second]
	f.destroy(source)
	f.destroy(second)
	f.reopen()
	f.check()
	f.destroy(first)
	f.requireFiles(diskPath, source, diskFiles)
	f.requireFiles(snapshotPath, second, snapshotFiles)
}
