// Package zfs keeps images and snapshots as ZFS snapshots, and disks as their clones. It
// compiles on any system that has the zfs command. It is not offered to other programs.
//
//	PARENT/INSTALLATION                      at DIR/zfs, closed to other users
//	PARENT/INSTALLATION/disks                with a quota that keeps part of the pool free
//	PARENT/INSTALLATION/disks/ID             a clone, with a quota of its own
//	PARENT/INSTALLATION/disks/ID-RANDOM      the same after a restore, or where the name was taken
//	PARENT/INSTALLATION/disks/ID@ID-RANDOM   a snapshot
//	PARENT/INSTALLATION/disks/ID-volume
//	PARENT/INSTALLATION/quarantine           holds mount points, and what earlier releases set aside
//	PARENT/images-ID/BUILD@image             named by a record in the image folder
//
// No dataset is ever renamed, since some versions of ZFS unmount its clones to do that.
// Properties say which are retired or in quarantine.
package zfs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"coppice.dev/coppice/hostdriver"
)

// The folders of an installation's dataset. The first two are datasets too.
const (
	live        = "disks"
	quarantined = "quarantine"
	lent        = "lent"
)

// Disks is an installation's disks.
type Disks struct {
	folders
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

	loading sync.Mutex
	indexed bool
	// crossing is held to restore a disk to a snapshot of another line.
	crossing sync.Mutex

	// mu guards the rest. It is taken after a line's lock.
	mu sync.Mutex
	index
	// released holds the lines that may just have lost a destroyed snapshot.
	released []*line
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
	d := &Disks{
		config: config, parent: above, images: &Images{config: config, parent: above},
		top: filepath.Join(config.Dir, "zfs"), index: newIndex(),
	}
	d.folders = folders{d: d}
	return d, nil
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
		return fmt.Errorf("a quota cannot be %d bytes", quota)
	}
	return nil
}

// root names the installation's dataset.
func (d *Disks) root(ctx context.Context) (string, error) {
	above, err := d.parent.find(ctx)
	return above + "/" + string(d.config.Installation), err
}

func (d *Disks) group(ctx context.Context, group string) (string, error) {
	root, err := d.root(ctx)
	return root + "/" + group, err
}

func (d *Disks) path(group, folder string) string { return filepath.Join(d.top, group, folder) }

// Create clones the image. One change to ZFS gives the clone its owner and its quota.
func (d *Disks) Create(ctx context.Context, id hostdriver.ID, image string, quota int64) (hostdriver.Disk, error) {
	record, err := d.images.record(image)
	if err != nil {
		return hostdriver.Disk{}, err
	}
	folder, err := d.add(ctx, id, quota, func(name string, settings properties) (properties, error) {
		settings[imageProperty] = image
		has, err := clone(record.Snapshot, name, settings)
		if err == nil {
			d.config.Reached("clone image")
		}
		return has, err
	})
	return hostdriver.Disk{Path: folder}, err
}

// Open finds a disk, and mounts it if need be.
func (d *Disks) Open(ctx context.Context, id hostdriver.ID, image string) (hostdriver.Disk, error) {
	current, err := d.open(ctx, id)
	if err != nil {
		return hostdriver.Disk{}, err
	}
	if current.has[imageProperty] != image {
		return hostdriver.Disk{}, fmt.Errorf("a disk of %s from image %q: %w", id, image, hostdriver.ErrNotFound)
	}
	return hostdriver.Disk{Path: d.path(live, string(id))}, nil
}
