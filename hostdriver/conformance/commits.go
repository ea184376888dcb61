package conformance

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/filetree"
)

func newDigest() string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(rand.Text()))) }

func committedImageStarts(t *trial) {
	// Images that share a file each count as a link to it.
	survey := strings.Replace(survey, "s.st_nlink, ", "", 1)
	b := t.newBox(defaultLimits)
	setAttribute, getAttribute := t.attributeScripts("tree/file")
	b.succeeds(changes)
	b.succeeds(setAttribute)
	b.succeeds("echo stale | sudo tee /run/stale /etc/resolv.conf")
	want, digest := b.succeeds(survey), newDigest()
	t.stop(b.link.ID)
	snapshot := b.snapshot()
	t.madeImages = append(t.madeImages, digest)
	t.must(t.driver.Snapshots().Commit(t.ctx, snapshot, t.image, digest), "committing")
	t.destroy(b.link.ID)
	t.must(t.driver.Snapshots().Destroy(t.ctx, snapshot), "destroying the snapshot")

	id := hostdriver.NewID()
	t.made = append(t.made, id)
	disk, err := t.driver.Storage().Create(t.ctx, id, digest, defaultQuota)
	t.must(err, "making a disk from the image")
	next := t.start(id, disk, defaultLimits)
	next.prints(survey, want)
	next.prints(getAttribute, "green")
	next.succeeds("test tree/file -ef tree/hard && for gone in /etc/shells /usr/share/misc /usr/share/doc /run/stale; do test ! -e $gone || exit; done")
	next.prints("cat /etc/resolv.conf", "nameserver "+t.driver.Network().Nameserver().String())
	t.newBox(defaultLimits).succeeds("test -e /etc/shells && test -d /usr/share/doc && test ! -e tree")
}

// snapshotWith returns a snapshot whose disk is gone, and which adds a note to the image.
func (t *storageTrial) snapshotWith(image, note string) hostdriver.ID {
	id := hostdriver.NewID()
	t.made = append(t.made, id)
	disk, err := t.disks().Create(t.ctx, id, image, smallQuota)
	t.must(err, "making a disk")
	t.leaveNote(filesOf(disk), note)
	snapshot := t.take(id)
	t.must(t.disks().Destroy(t.ctx, id), "destroying a disk")
	return snapshot
}

// sumOf also checks an image's files.
func (t *storageTrial) sumOf(image, note string) string {
	sum := sha256.New()
	t.must(t.store().ImageFiles().Read(t.ctx, image, func(root string) error {
		_, err := filetree.Pack(t.ctx, sum, root, filetree.Options{})
		return errors.Join(err, t.lending(func() {
			t.requireFurnished(root)
			t.requireNote(root, note)
		}))
	}), "reading an image")
	return string(sum.Sum(nil))
}

func commitsAreIndependent(t *storageTrial) {
	first, second, third := newDigest(), newDigest(), newDigest()
	t.madeImages = append(t.madeImages, first, second, third)
	_, err := t.store().ImageFiles().Write(t.ctx, func(root string) (string, error) {
		return first, t.lending(func() { t.furnish(root) })
	})
	t.must(err, "writing an image")
	sum := t.sumOf(first, "")
	t.requireNotFound(t.snapshots().Commit(t.ctx, hostdriver.NewID(), first, second), "committing no snapshot")

	early := t.snapshotWith(first, "second")
	t.require(t.snapshots().Commit(t.ctx, early, first, "sha256:../short") != nil, "an image was made with no digest")
	t.must(t.snapshots().Commit(t.ctx, early, first, second), "committing")
	t.must(t.snapshots().Destroy(t.ctx, early), "destroying a snapshot")
	late := t.snapshotWith(second, "third")
	t.must(t.snapshots().Commit(t.ctx, late, second, third), "committing on a committed image")
	t.must(t.snapshots().Commit(t.ctx, late, second, first), "committing under a digest that is taken")
	t.must(t.snapshots().Destroy(t.ctx, late), "destroying a snapshot")
	t.require(t.sumOf(first, "") == sum, "a commit changed the archive of an earlier image")

	sum = t.sumOf(third, "third")
	t.must(t.store().Images().Remove(t.ctx, second), "removing the middle image")
	t.must(t.store().Images().Remove(t.ctx, first), "removing the first image")
	t.require(t.sumOf(third, "third") == sum, "removing earlier images changed the archive of the last")
	images, err := t.store().Images().List(t.ctx)
	ours := slices.DeleteFunc(images, func(image hostdriver.Image) bool { return !slices.Contains(t.madeImages, image.Digest) })
	t.require(err == nil && slices.Equal(ours, []hostdriver.Image{{Digest: third}}), "the images are %+v, %v", ours, err)
}
