package conformance

import (
	"os"
	"path/filepath"
	"strings"

	"coppice.dev/coppice/hostdriver"
)

func diskIsKept(t *storageTrial) {
	t.must(t.disks().Room(t.ctx), "asking for room")
	id, otherID := hostdriver.NewID(), hostdriver.NewID()
	disk, other := t.create(id), t.create(otherID)
	t.leaveNote(filesOf(disk), "kept")
	t.requireNote(filesOf(other), "")
	_, err := t.disks().Create(t.ctx, id, t.image, smallQuota)
	t.require(err != nil, "a second disk was made for one instance")

	t.must(t.reopen(), "opening the driver again")
	t.requireDisks(t.disks(), id, otherID)
	again, err := t.disks().Open(t.ctx, id, t.image)
	t.must(err, "opening the disk")
	t.require(again == disk, "the disk %v was opened as %v", disk, again)
	t.requireNote(filesOf(again), "kept")
	repairs, err := t.disks().Maintain(t.ctx)
	t.require(err == nil && len(repairs) == 0, "upkeep with nothing wrong gave %q, %v", repairs, err)
}

var missingImage = "sha256:" + strings.Repeat("0", 64)

func missingIsNotFound(t *storageTrial) {
	id := hostdriver.NewID()
	t.made = append(t.made, id)
	_, err := t.disks().Open(t.ctx, id, t.image)
	t.requireNotFound(err, "opening a disk that was never made")
	_, err = t.disks().Create(t.ctx, id, missingImage, smallQuota)
	t.requireNotFound(err, "making a disk from no image")
}

func quotaHolds(t *storageTrial) {
	id := hostdriver.NewID()
	disk, other := t.create(id), t.create(hostdriver.NewID())
	// The image's own bytes do not count.
	t.awaitUsed(t.disks(), id, 0, mebibyte)
	t.requireOverQuota(fill(filesOf(disk), "first", 3*smallQuota))
	t.awaitUsed(t.disks(), id, smallQuota/2, smallQuota*3/2)
	t.must(fill(filesOf(other), "first", mebibyte), "writing beside a full disk")

	t.must(t.reopen(), "opening the driver again")
	t.awaitUsed(t.disks(), id, smallQuota/2, smallQuota*3/2)
	t.must(t.disks().SetQuota(t.ctx, id, 4*smallQuota), "raising the quota")
	t.must(fill(filesOf(disk), "second", smallQuota/2), "writing under a raised quota")
	t.must(t.disks().SetQuota(t.ctx, id, smallQuota/2), "lowering the quota below what is used")
	t.requireOverQuota(fill(filesOf(disk), "third", smallQuota))
	kept, err := os.Stat(filepath.Join(filesOf(disk), "second"))
	t.require(err == nil && kept.Size() == smallQuota/2, "a lower quota harmed a file: %v", err)
}

func destroyRepeats(t *storageTrial) {
	id, otherID := hostdriver.NewID(), hostdriver.NewID()
	t.leaveNote(filesOf(t.create(id)), "old")
	other := t.create(otherID)
	t.leaveNote(filesOf(other), "kept")
	for range 2 {
		t.must(t.disks().Destroy(t.ctx, id), "destroying a disk")
		t.requireDisks(t.disks(), otherID)
	}
	_, err := t.disks().Open(t.ctx, id, t.image)
	t.requireNotFound(err, "opening a destroyed disk")
	t.requireNote(filesOf(t.create(id)), "")
	t.requireNote(filesOf(other), "kept")
}

func quarantineOutlasts(t *storageTrial) {
	id := hostdriver.NewID()
	t.leaveNote(filesOf(t.create(id)), "kept")
	path, err := t.disks().Quarantine(t.ctx, id)
	t.must(err, "quarantining")
	again, err := t.disks().Quarantine(t.ctx, id)
	t.require(err == nil && again == path, "a second quarantine gave %q, %v", again, err)
	t.requireDisks(t.disks())
	_, err = t.disks().Open(t.ctx, id, t.image)
	t.requireNotFound(err, "opening a quarantined disk")
	t.must(t.disks().Destroy(t.ctx, id), "destroying a disk")
	t.must(t.reopen(), "opening the driver again")
	t.requireNote(path, "kept")
}

func missingImageIsRemoved(t *storageTrial) {
	for _, digest := range []string{missingImage, "", "sha256:", "sha256:.", t.image[:len(t.image)-1]} {
		t.must(t.store().Images().Remove(t.ctx, digest), "removing the image `"+digest+"`")
	}
	t.require(t.hasImage(t.store()), "the image under test is gone")
	t.create(hostdriver.NewID())
}

func (t *storageTrial) openNeighbour() Store {
	other, err := openStore(t.ctx, t.neighbour)
	t.must(err, "opening a second installation")
	return other
}

func installationsAreApart(t *storageTrial) {
	other := t.openNeighbour()
	defer func() { _ = other.Close() }()
	id := hostdriver.NewID()
	ours := t.create(id)
	t.leaveNote(filesOf(ours), "ours")
	t.requireDisks(other.Storage())
	_, err := other.Storage().Open(t.ctx, id, t.image)
	t.requireNotFound(err, "opening another installation's disk")

	theirs, err := other.Storage().Create(t.ctx, id, t.image, smallQuota)
	t.must(err, "making a disk with the same id in a second installation")
	t.requireNote(filesOf(theirs), "")
	t.must(other.Storage().Destroy(t.ctx, id), "destroying the second installation's disk")
	t.requireDisks(other.Storage())
	t.requireDisks(t.disks(), id)
	t.requireNote(filesOf(ours), "ours")
}

func linkedImageStays(t *storageTrial) {
	other := t.openNeighbour()
	defer func() { _ = other.Close() }()
	t.require(t.hasImage(other), "a linked image is not listed")
	for range 2 {
		t.must(other.Images().Remove(t.ctx, t.image), "removing a linked image")
		t.require(!t.hasImage(other), "a removed image is still listed")
	}
	t.require(t.hasImage(t.store()), "its owner has lost the image")
	t.create(hostdriver.NewID())
}
