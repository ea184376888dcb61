package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// smallQuota is the least that a sandbox may ask for.
const smallQuota = 16 * mebibyte

// Store is the part of a driver that the storage cases use. They start no instance.
type Store interface {
	Images() hostdriver.Images
	Storage() hostdriver.Storage
	Close() error
}

// Neighbour opens a second installation, which has no disks. Its image folder is its own, with a link to the image under test.
type Neighbour func() (Store, error)

type storageCase struct {
	name string
	run  func(*storageTrial)
}

var storageCases = []storageCase{
	{"a disk is listed, and opens again with its own files", diskIsKept},
	{"a disk or an image that is not there is not found", missingIsNotFound},
	{"a disk's quota holds, is measured and can change", quotaHolds},
	{"a disk is destroyed twice, and its id starts afresh", destroyRepeats},
	{"a disk in quarantine outlasts its destruction", quarantineOutlasts},
	{"removing an image that is not there harms no other", missingImageIsRemoved},
}

var neighbourCases = []storageCase{
	{"two installations keep their disks apart", installationsAreApart},
	{"removing a linked image leaves it to its owner", linkedImageStays},
}

// storageTrial is one storage case's run.
type storageTrial struct {
	*trial
	store     func() Store
	reopen    func() error
	neighbour Neighbour
}

// onDriver fits the storage cases into the whole suite.
func onDriver(list []storageCase) []testCase {
	var fitted []testCase
	for _, c := range list {
		fitted = append(fitted, testCase{c.name, func(t *trial) {
			c.run(&storageTrial{trial: t, store: func() Store { return t.driver }, reopen: func() error {
				return errors.Join(t.driver.Close(), t.connect(t.ctx))
			}})
		}})
	}
	return fitted
}

// RunStorage reports the storage cases alone, for storage that has no driver around it.
func RunStorage(ctx context.Context, open func() (Store, error), neighbour Neighbour, image string, report func(Result)) error {
	return runOnStore(ctx, slices.Concat(storageCases, neighbourCases), open, neighbour, image, report)
}

// RunNeighbours reports the cases that Run lacks, because they need a second installation. The caller purges both.
func RunNeighbours(ctx context.Context, open func() (Store, error), neighbour Neighbour, image string, report func(Result)) error {
	return runOnStore(ctx, neighbourCases, open, neighbour, image, report)
}

func runOnStore(ctx context.Context, list []storageCase, open func() (Store, error), neighbour Neighbour, image string, report func(Result)) error {
	store, err := openStore(ctx, open)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	reopen := func() error {
		again, err := openStore(ctx, open)
		if err == nil {
			err, store = store.Close(), again
		}
		return err
	}
	for _, c := range list {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		began := time.Now()
		ctx, cancel := context.WithTimeout(ctx, casePatience)
		t := &storageTrial{trial: &trial{host: &host{image: image}, ctx: ctx}, store: func() Store { return store }, reopen: reopen, neighbour: neighbour}
		err := errors.Join(t.attempt(func(*trial) { c.run(t) }), t.attempt(func(*trial) {
			for _, id := range t.made {
				t.must(t.disks().Destroy(ctx, id), "destroying a disk")
			}
			t.requireDisks(t.disks())
		}))
		cancel()
		report(Result{Name: c.name, Err: err, Took: time.Since(began)})
	}
	return nil
}

func openStore(ctx context.Context, open func() (Store, error)) (Store, error) {
	store, err := open()
	if err != nil {
		return nil, err
	}
	if _, err := store.Storage().Maintain(ctx); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return store, nil
}

func (t *storageTrial) disks() hostdriver.Storage { return t.store().Storage() }

func (t *storageTrial) create(id hostdriver.ID) hostdriver.Disk {
	t.made = append(t.made, id)
	disk, err := t.disks().Create(t.ctx, id, t.image, smallQuota)
	t.must(err, "creating a disk")
	return disk
}

func (t *storageTrial) requireDisks(disks hostdriver.Storage, want ...hostdriver.ID) {
	got, err := disks.List(t.ctx)
	t.must(err, "listing disks")
	slices.Sort(got)
	slices.Sort(want)
	t.require(slices.Equal(got, want), "the disks are listed as %v, not %v", got, want)
}

func (t *storageTrial) hasImage(store Store) bool {
	images, err := store.Images().List(t.ctx)
	t.must(err, "listing images")
	return slices.ContainsFunc(images, func(image hostdriver.Image) bool { return image.Digest == t.image })
}

// leaveNote writes to the top of a disk. A layered disk has its files one folder down, so each of those gets the note too.
func (t *storageTrial) leaveNote(disk hostdriver.Disk, text string) {
	folders := []string{disk.Path}
	if disk.ImagePath != "" {
		inner, err := filepath.Glob(filepath.Join(disk.Path, "*"))
		t.must(err, "listing a disk")
		folders = append(folders, inner...)
	}
	for _, folder := range folders {
		t.must(os.WriteFile(filepath.Join(folder, "note"), []byte(text), 0o600), "writing to a disk")
	}
}

// requireNote takes "" for no note.
func (t *storageTrial) requireNote(folder, want string) {
	got, err := os.ReadFile(filepath.Join(folder, "note"))
	t.require(string(got) == want && (err == nil || errors.Is(err, os.ErrNotExist)), "the note in %s reads %q, not %q: %v", folder, got, want, err)
}

// fill writes a file of bytes that do not compress.
func fill(disk hostdriver.Disk, name string, size int64) error {
	file, err := os.Create(filepath.Join(disk.Path, name))
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, io.LimitReader(rand.Reader, size), make([]byte, mebibyte))
	return errors.Join(err, file.Sync(), file.Close())
}

func (t *storageTrial) requireOverQuota(err error) {
	t.require(errors.Is(err, syscall.EDQUOT), "a write past the quota gave: %v", err)
}

// awaitUsed waits, since the count may trail the writes.
func (t *storageTrial) awaitUsed(id hostdriver.ID, least, most int64) {
	for deadline := time.Now().Add(casePatience / 3); ; time.Sleep(50 * time.Millisecond) {
		used, err := t.disks().Used(t.ctx, id)
		t.must(err, "reading disk usage")
		if used >= least && used <= most {
			return
		}
		t.require(time.Now().Before(deadline) && t.ctx.Err() == nil, "the disk is said to hold %d bytes, not %d to %d", used, least, most)
	}
}

func diskIsKept(t *storageTrial) {
	t.must(t.disks().Room(t.ctx), "asking for room")
	id, otherID := hostdriver.NewID(), hostdriver.NewID()
	disk, other := t.create(id), t.create(otherID)
	t.leaveNote(disk, "kept")
	t.requireNote(other.Path, "")
	_, err := t.disks().Create(t.ctx, id, t.image, smallQuota)
	t.require(err != nil, "a second disk was made for one instance")

	t.must(t.reopen(), "opening the driver again")
	t.requireDisks(t.disks(), id, otherID)
	again, err := t.disks().Open(t.ctx, id, t.image)
	t.must(err, "opening the disk")
	t.require(again == disk, "the disk %v was opened as %v", disk, again)
	t.requireNote(again.Path, "kept")
	repairs, err := t.disks().Maintain(t.ctx)
	t.require(err == nil && len(repairs) == 0, "upkeep with nothing wrong gave %q, %v", repairs, err)
}

var missingImage = "sha256:" + strings.Repeat("0", 64)

func missingIsNotFound(t *storageTrial) {
	id := hostdriver.NewID()
	t.made = append(t.made, id)
	_, err := t.disks().Open(t.ctx, id, t.image)
	t.require(errors.Is(err, hostdriver.ErrNotFound), "opening a disk that was never made gave %v", err)
	_, err = t.disks().Create(t.ctx, id, missingImage, smallQuota)
	t.require(errors.Is(err, hostdriver.ErrNotFound), "making a disk from no image gave %v", err)
}

func quotaHolds(t *storageTrial) {
	id := hostdriver.NewID()
	disk, other := t.create(id), t.create(hostdriver.NewID())
	// The image's own bytes do not count.
	t.awaitUsed(id, 0, mebibyte)
	t.requireOverQuota(fill(disk, "first", 3*smallQuota))
	t.awaitUsed(id, smallQuota/2, smallQuota*3/2)
	t.must(fill(other, "first", mebibyte), "writing beside a full disk")

	t.must(t.reopen(), "opening the driver again")
	t.awaitUsed(id, smallQuota/2, smallQuota*3/2)
	t.must(t.disks().SetQuota(t.ctx, id, 4*smallQuota), "raising the quota")
	t.must(fill(disk, "second", smallQuota/2), "writing under a raised quota")
	t.must(t.disks().SetQuota(t.ctx, id, smallQuota/2), "lowering the quota below what is used")
	t.requireOverQuota(fill(disk, "third", smallQuota))
	kept, err := os.Stat(filepath.Join(disk.Path, "second"))
	t.require(err == nil && kept.Size() == smallQuota/2, "a lower quota harmed a file: %v", err)
}

func destroyRepeats(t *storageTrial) {
	id, otherID := hostdriver.NewID(), hostdriver.NewID()
	t.leaveNote(t.create(id), "old")
	other := t.create(otherID)
	t.leaveNote(other, "kept")
	for range 2 {
		t.must(t.disks().Destroy(t.ctx, id), "destroying a disk")
		t.requireDisks(t.disks(), otherID)
	}
	_, err := t.disks().Open(t.ctx, id, t.image)
	t.require(errors.Is(err, hostdriver.ErrNotFound), "opening a destroyed disk gave %v", err)
	t.requireNote(t.create(id).Path, "")
	t.requireNote(other.Path, "kept")
}

func quarantineOutlasts(t *storageTrial) {
	id := hostdriver.NewID()
	t.leaveNote(t.create(id), "kept")
	path, err := t.disks().Quarantine(t.ctx, id)
	t.must(err, "quarantining")
	again, err := t.disks().Quarantine(t.ctx, id)
	t.require(err == nil && again == path, "a second quarantine gave %q, %v", again, err)
	t.requireDisks(t.disks())
	_, err = t.disks().Open(t.ctx, id, t.image)
	t.require(errors.Is(err, hostdriver.ErrNotFound), "opening a quarantined disk gave %v", err)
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
	t.leaveNote(ours, "ours")
	t.requireDisks(other.Storage())
	_, err := other.Storage().Open(t.ctx, id, t.image)
	t.require(errors.Is(err, hostdriver.ErrNotFound), "opening another installation's disk gave %v", err)

	theirs, err := other.Storage().Create(t.ctx, id, t.image, smallQuota)
	t.must(err, "making a disk with the same id in a second installation")
	t.requireNote(theirs.Path, "")
	t.must(other.Storage().Destroy(t.ctx, id), "destroying the second installation's disk")
	t.requireDisks(other.Storage())
	t.requireDisks(t.disks(), id)
	t.requireNote(ours.Path, "ours")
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
