package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"coppice.dev/coppice/hostdriver"
)

func (t *storageTrial) disks() hostdriver.Storage       { return t.store().Storage() }
func (t *storageTrial) snapshots() hostdriver.Snapshots { return t.store().Snapshots() }
func (t *storageTrial) volumes() hostdriver.Volumes     { return t.store().Volumes() }

func (t *storageTrial) create(id hostdriver.ID) hostdriver.Disk {
	t.made = append(t.made, id)
	disk, err := t.disks().Create(t.ctx, id, t.image, smallQuota)
	t.must(err, "creating a disk")
	return disk
}

func (t *storageTrial) newSnapshotID() hostdriver.ID {
	id := hostdriver.NewID()
	t.madeSnapshots = append(t.madeSnapshots, id)
	return id
}

func (t *storageTrial) take(disk hostdriver.ID) hostdriver.ID {
	id := t.newSnapshotID()
	t.must(t.snapshots().Take(t.ctx, id, disk), "taking a snapshot")
	return id
}

func (t *storageTrial) fork(id, snapshot hostdriver.ID) hostdriver.Disk {
	t.made = append(t.made, id)
	disk, err := t.snapshots().Clone(t.ctx, id, snapshot, t.image, smallQuota)
	t.must(err, "cloning a snapshot")
	return disk
}

func (t *storageTrial) restore(id, snapshot hostdriver.ID) {
	t.must(t.snapshots().Restore(t.ctx, id, snapshot, t.image, smallQuota), "restoring a disk")
}

type lister interface {
	List(context.Context) ([]hostdriver.ID, error)
}

func (t *storageTrial) requireListed(kind string, from lister, want ...hostdriver.ID) {
	got, err := from.List(t.ctx)
	t.must(err, "listing "+kind)
	slices.Sort(got)
	slices.Sort(want)
	t.require(slices.Equal(got, want), "the %s are listed as %v, not %v", kind, got, want)
}

func (t *storageTrial) requireDisks(disks hostdriver.Storage, want ...hostdriver.ID) {
	t.requireListed("disks", disks, want...)
}

func (t *storageTrial) requireNotFound(err error, doing string) {
	t.require(errors.Is(err, hostdriver.ErrNotFound), "%s gave %v", doing, err)
}

func (t *storageTrial) hasImage(store Store) bool {
	images, err := store.Images().List(t.ctx)
	t.must(err, "listing images")
	return slices.ContainsFunc(images, func(image hostdriver.Image) bool { return image.Digest == t.image })
}

// filesOf returns where a disk has what an instance writes. On a layered one that is overlayfs's upper folder.
func filesOf(disk hostdriver.Disk) string {
	if disk.ImagePath != "" {
		return filepath.Join(disk.Path, "upper")
	}
	return disk.Path
}

func (t *storageTrial) leaveNote(folder, text string) {
	t.must(os.WriteFile(filepath.Join(folder, "note"), []byte(text), 0o600), "writing a note")
}

// requireNote takes "" for no note.
func (t *storageTrial) requireNote(folder, want string) {
	got, err := os.ReadFile(filepath.Join(folder, "note"))
	t.require(string(got) == want && (err == nil || errors.Is(err, os.ErrNotExist)), "the note in %s reads %q, not %q: %v", folder, got, want, err)
}

// fill writes a file of bytes that do not compress.
func fill(folder, name string, size int64) error {
	file, err := os.Create(filepath.Join(folder, name))
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, io.LimitReader(rand.Reader, size), make([]byte, mebibyte))
	return errors.Join(err, file.Sync(), file.Close())
}

func (t *storageTrial) requireOverQuota(err error) {
	t.require(errors.Is(err, syscall.EDQUOT), "a write past the quota gave: %v", err)
}

// await repeats an attempt with upkeep between, since counts trail writes and space returns in its own time.
func (t *storageTrial) await(attempt func() error) {
	for deadline := time.Now().Add(casePatience / 3); ; time.Sleep(50 * time.Millisecond) {
		err := attempt()
		if err == nil {
			return
		}
		t.require(time.Now().Before(deadline) && t.ctx.Err() == nil, "%v", err)
		_, err = t.disks().Maintain(t.ctx)
		t.must(err, "doing upkeep")
	}
}

type measurer interface {
	Used(context.Context, hostdriver.ID) (int64, error)
}

func (t *storageTrial) awaitUsed(of measurer, id hostdriver.ID, least, most int64) {
	t.await(func() error {
		used, err := of.Used(t.ctx, id)
		t.must(err, "reading usage")
		if used < least || used > most {
			return fmt.Errorf("it is said to hold %d bytes, not %d to %d", used, least, most)
		}
		return nil
	})
}
