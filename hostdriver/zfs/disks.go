// Package zfs keeps images as snapshots and disks as their clones. It compiles
// on any system that has the zfs command. It is not offered to other programs.
//
//	PARENT/INSTALLATION                at DIR/zfs, closed to other users
//	PARENT/INSTALLATION/disks          with a quota that keeps part of the pool free
//	PARENT/INSTALLATION/disks/ID       a clone, with a quota of its own
//	PARENT/INSTALLATION/quarantine/ID
//	PARENT/images-ID/BUILD@image       named by a record in the image folder
package zfs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	gozfs "github.com/mistifyio/go-zfs/v3"

	"coppice.dev/coppice/hostdriver"
)

// The children of an installation's dataset.
const (
	live        = "disks"
	quarantined = "quarantine"
)

// Disks is an installation's disks.
type Disks struct {
	config hostdriver.Config
	parent *parent
	images *Images
	// top is where the installation's dataset is mounted.
	top string

	// upkeep is held while the shared datasets are made, mounted or limited.
	upkeep sync.Mutex
	loaded atomic.Bool
	// reserve is how many bytes of the pool the disks leave free.
	reserve atomic.Int64

	mu    sync.Mutex
	known map[hostdriver.ID]*disk
}

// disk is what is remembered of a clone, so that measuring it needs no tool.
type disk struct {
	// The lock keeps Maintain off a disk that is being changed.
	sync.Mutex
	gone bool
	// quota is in force. It is above wanted while the disk holds more than that.
	quota, wanted int64
	// shared is how much of what it refers to was the image's, when ZFS was last asked.
	shared int64
}

var _ hostdriver.Storage = (*Disks)(nil)

// Open returns an installation's disks. It changes nothing, and the first Maintain makes their datasets.
func Open(config hostdriver.Config) (*Disks, error) {
	if err := checkID(config.Installation); err != nil {
		return nil, err
	}
	var dirErr, imageDirErr error
	config.Dir, dirErr = realPath(config.Dir)
	config.ImageDir, imageDirErr = realPath(config.ImageDir)
	if err := errors.Join(dirErr, imageDirErr); err != nil {
		return nil, err
	}
	above := &parent{config: config}
	return &Disks{
		config: config, parent: above, images: &Images{config: config, parent: above},
		top: filepath.Join(config.Dir, "zfs"), known: map[hostdriver.ID]*disk{},
	}, nil
}

// Images returns what the disks are cloned from.
func (d *Disks) Images() *Images { return d.images }

func checkID(id hostdriver.ID) error {
	if _, ok := hostdriver.ParseID(string(id)); !ok {
		return fmt.Errorf("%q is not an id", id)
	}
	return nil
}

// checkQuota refuses 0, which is no limit to ZFS.
func checkQuota(quota int64) error {
	if quota <= 0 {
		return fmt.Errorf("a disk cannot have a quota of %d bytes", quota)
	}
	return nil
}

// root names the installation's dataset.
func (d *Disks) root(ctx context.Context) (string, error) {
	above, err := d.parent.find(ctx)
	return above + "/" + string(d.config.Installation), err
}

func (d *Disks) dataset(ctx context.Context, group string, id hostdriver.ID) (string, error) {
	if err := checkID(id); err != nil {
		return "", err
	}
	root, err := d.root(ctx)
	return root + "/" + group + "/" + string(id), err
}

func (d *Disks) path(group string, id hostdriver.ID) string {
	return filepath.Join(d.top, group, string(id))
}

var diskProperties = []string{installationProperty, instanceProperty, imageProperty, "quota", "used", "referenced"}

func (d *Disks) owns(dataset string, has properties) bool {
	_, isID := hostdriver.ParseID(path.Base(dataset))
	return isID && has[installationProperty] == string(d.config.Installation) && has[instanceProperty] == path.Base(dataset)
}

// inspect asks ZFS about a disk. A dataset that someone else put in its place is not found.
func (d *Disks) inspect(ctx context.Context, dataset string) (properties, error) {
	has, err := get(ctx, dataset, diskProperties...)
	if isMissing(err) {
		err = requirePool(ctx, dataset)
	}
	if err == nil && !d.owns(dataset, has) {
		err = fmt.Errorf("the disk of %s: %w", path.Base(dataset), hostdriver.ErrNotFound)
	}
	return has, err
}

func (d *Disks) remember(id hostdriver.ID, quota, shared int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known[id] == nil {
		d.known[id] = &disk{quota: quota, wanted: quota, shared: shared}
	}
}

func (d *Disks) recall(id hostdriver.ID) (*disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known[id] == nil {
		return nil, fmt.Errorf("the disk of %s: %w", id, hostdriver.ErrNotFound)
	}
	return d.known[id], nil
}

func (d *Disks) forget(id hostdriver.ID) {
	state, err := d.recall(id)
	if err != nil {
		return
	}
	state.Lock()
	defer state.Unlock()
	state.gone = true
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.known, id)
}

// Create clones the image. One change to ZFS gives the clone its owner and its quota.
func (d *Disks) Create(ctx context.Context, id hostdriver.ID, image string, quota int64) (hostdriver.Disk, error) {
	dataset, err := d.dataset(ctx, live, id)
	if err := errors.Join(err, checkQuota(quota)); err != nil {
		return hostdriver.Disk{}, err
	}
	record, err := d.images.record(image)
	if err != nil {
		return hostdriver.Disk{}, err
	}
	if err := d.ready(ctx); err != nil {
		return hostdriver.Disk{}, err
	}
	// go-zfs reports success for a clone that is there already.
	if _, err := d.recall(id); err == nil {
		return hostdriver.Disk{}, fmt.Errorf("%s has a disk already", id)
	}
	if err := d.Room(ctx); err != nil {
		return hostdriver.Disk{}, err
	}
	snapshot := &gozfs.Dataset{Name: record.Snapshot, Type: gozfs.DatasetSnapshot}
	// A clone's quota counts only the blocks that it does not share with its origin, and counts its snapshots too.
	clone, err := snapshot.Clone(dataset, properties{
		installationProperty: string(d.config.Installation), instanceProperty: string(id), imageProperty: image,
		"quota": strconv.FormatInt(quota, 10),
	})
	switch err = plain(err); {
	case isFull(err):
		return hostdriver.Disk{}, errNoRoom
	case isMissing(err):
		return hostdriver.Disk{}, fmt.Errorf("image %s: %w: %v", image, hostdriver.ErrNotFound, err)
	case err != nil:
		return hostdriver.Disk{}, fmt.Errorf("making a disk: %w", err)
	case clone.Origin != record.Snapshot:
		return hostdriver.Disk{}, fmt.Errorf("%s exists, and is no clone of %s", dataset, record.Snapshot)
	}
	d.config.Reached("clone image")
	if _, err := mount(ctx, dataset, d.path(live, id)); err != nil {
		return hostdriver.Disk{}, err
	}
	d.remember(id, quota, int64(clone.Referenced)-int64(clone.Used))
	return hostdriver.Disk{Path: d.path(live, id)}, nil
}

// Open finds a disk, and mounts it if need be.
func (d *Disks) Open(ctx context.Context, id hostdriver.ID, image string) (hostdriver.Disk, error) {
	dataset, err := d.dataset(ctx, live, id)
	if err != nil {
		return hostdriver.Disk{}, err
	}
	has, err := d.inspect(ctx, dataset)
	if err != nil {
		return hostdriver.Disk{}, err
	}
	if has[imageProperty] != image {
		return hostdriver.Disk{}, fmt.Errorf("a disk of %s from image %q: %w", id, image, hostdriver.ErrNotFound)
	}
	if err := d.ready(ctx); err != nil {
		return hostdriver.Disk{}, err
	}
	if _, err := mount(ctx, dataset, d.path(live, id)); err != nil {
		return hostdriver.Disk{}, err
	}
	d.remember(id, has.number("quota"), has.number("referenced")-has.number("used"))
	return hostdriver.Disk{Path: d.path(live, id)}, nil
}

// SetQuota changes a disk's limit. One below what is used refuses further writes.
func (d *Disks) SetQuota(ctx context.Context, id hostdriver.ID, quota int64) error {
	dataset, err := d.dataset(ctx, live, id)
	if err := errors.Join(err, checkQuota(quota)); err != nil {
		return err
	}
	if err := d.ready(ctx); err != nil {
		return err
	}
	state, err := d.recall(id)
	if err != nil {
		return err
	}
	state.Lock()
	defer state.Unlock()
	if state.quota != quota {
		inForce, err := limit(ctx, dataset, quota)
		if err != nil {
			return fmt.Errorf("limiting the disk of %s: %w", id, err)
		}
		state.quota = inForce
		d.config.Reached("set quota")
	}
	state.wanted = quota
	return nil
}

// Destroy removes a disk with its snapshots.
func (d *Disks) Destroy(ctx context.Context, id hostdriver.ID) error {
	dataset, err := d.dataset(ctx, live, id)
	if err != nil {
		return err
	}
	d.forget(id)
	if _, err := d.inspect(ctx, dataset); errors.Is(err, hostdriver.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := destroy(ctx, dataset); err != nil {
		return fmt.Errorf("deleting the disk of %s: %w", id, err)
	}
	d.config.Reached("destroy clone")
	// ZFS leaves the mount point of a clone that was not mounted. One that stays is empty and harmless.
	_ = os.Remove(d.path(live, id))
	return nil
}

// Quarantine sets a disk aside, where it stays mounted.
func (d *Disks) Quarantine(ctx context.Context, id hostdriver.ID) (string, error) {
	from, err := d.dataset(ctx, live, id)
	if err != nil {
		return "", err
	}
	to, err := d.dataset(ctx, quarantined, id)
	if err != nil {
		return "", err
	}
	if err := d.ready(ctx); err != nil {
		return "", err
	}
	d.forget(id)
	if _, err := d.inspect(ctx, from); errors.Is(err, hostdriver.ErrNotFound) {
		return d.path(quarantined, id), nil
	} else if err != nil {
		return "", err
	}
	err = whileBusy(ctx, func(force bool) error {
		if force && mounted(d.path(live, id)) {
			if _, err := run(ctx, "zfs", "unmount", "-f", from); err != nil {
				return err
			}
		}
		_, err := filesystem(from).Rename(to, false, false)
		return plain(err)
	})
	if err != nil {
		return "", err
	}
	d.config.Reached("rename clone")
	_, err = mount(ctx, to, d.path(quarantined, id))
	return d.path(quarantined, id), err
}

// List asks ZFS for the disks outside quarantine, mounted or not.
func (d *Disks) List(ctx context.Context) ([]hostdriver.ID, error) {
	root, err := d.root(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := getTree(ctx, root+"/"+live, installationProperty, instanceProperty)
	if isMissing(err) {
		return nil, requirePool(ctx, root)
	}
	var ids []hostdriver.ID
	for _, dataset := range slices.Sorted(maps.Keys(tree)) {
		if path.Dir(dataset) == root+"/"+live && d.owns(dataset, tree[dataset]) {
			ids = append(ids, hostdriver.ID(path.Base(dataset)))
		}
	}
	return ids, err
}
