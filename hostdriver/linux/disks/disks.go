//go:build linux

// Package disks keeps sandboxes' writable layers, their snapshots and volumes as btrfs
// subvolumes with quotas, in one file that grows as needed. It is not offered to other programs.
//
//	<id>/              a disk: upper and work
//	snapshots/<id>/    a copy of a disk, with an empty work
//	volumes/<id>/      a volume's files
//	drafts/<random>/   a subvolume on its way in or out
//	ledger/<number>    what a subvolume's quota group cannot say
//	quarantine/        laid out as the first three
package disks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// The folders of a disk, as overlayfs needs them.
const (
	UpperDir = "upper"
	WorkDir  = "work"
)

// None of these may have eight letters, or it would be listed as a disk.
const (
	snapshotsDir  = "snapshots"
	volumesDir    = "volumes"
	draftsDir     = "drafts"
	accountsDir   = "ledger"
	quarantineDir = "quarantine"
)

// Pool is an installation's disks.
type Pool struct {
	config     hostdriver.Config
	images     Images
	file       string
	mountpoint string
	// uncommitted is set while a new disk might not survive a power cut.
	uncommitted atomic.Bool

	mu    sync.Mutex
	ready bool

	ledger ledger
}

// Open returns the pool, which the first Maintain makes and mounts.
func Open(config hostdriver.Config, images Images) *Pool {
	mountpoint := filepath.Join(config.Dir, "disks")
	return &Pool{
		config:     config,
		images:     images,
		file:       filepath.Join(config.Dir, "disks-"+string(config.Installation)+".img"),
		mountpoint: mountpoint,
		ledger:     ledger{mount: mountpoint, restored: map[uint64]int64{}, deleted: map[uint64]bool{}},
	}
}

func (p *Pool) path(id hostdriver.ID) string {
	return filepath.Join(p.mountpoint, string(id))
}

// requireMount keeps a lost mount from being taken for lost disks.
func (p *Pool) requireMount() error {
	if !p.mounted() {
		return fmt.Errorf("%s is not mounted", p.mountpoint)
	}
	return nil
}

// Create makes a disk.
func (p *Pool) Create(ctx context.Context, id hostdriver.ID, image string, quota int64) (hostdriver.Disk, error) {
	if err := p.requireMount(); err != nil {
		return hostdriver.Disk{}, err
	}
	err := p.create(id, quota)
	if errors.Is(err, unix.ENOSPC) {
		return hostdriver.Disk{}, fmt.Errorf("%w: no room for another disk; free some space or delete sandboxes", hostdriver.ErrFull)
	}
	if err != nil {
		return hostdriver.Disk{}, fmt.Errorf("making a disk: %w", err)
	}
	p.uncommitted.Store(true)
	return p.Open(ctx, id, image)
}

func (p *Pool) create(id hostdriver.ID, quota int64) error {
	if err := namedRequest(p.mountpoint, requestSubvolCreate, string(id)); err != nil {
		return err
	}
	p.config.Reached("create subvolume")
	return furnish(p.path(id), quota)
}

// furnish turns an empty subvolume into an empty disk.
func furnish(subvolume string, quota int64) error {
	upper := filepath.Join(subvolume, UpperDir)
	return errors.Join(
		limitSubvolume(subvolume, quota),
		os.Mkdir(filepath.Join(subvolume, WorkDir), 0o700),
		os.Mkdir(upper, 0o755),
		// This becomes the sandbox's root folder, whatever the daemon's umask.
		os.Chmod(upper, 0o755),
	)
}

// Open finds a disk.
func (p *Pool) Open(_ context.Context, id hostdriver.ID, image string) (hostdriver.Disk, error) {
	if err := p.requireMount(); err != nil {
		return hostdriver.Disk{}, err
	}
	if _, err := os.Lstat(filepath.Join(p.path(id), UpperDir)); errors.Is(err, fs.ErrNotExist) {
		return hostdriver.Disk{}, fmt.Errorf("the disk of %s: %w", id, hostdriver.ErrNotFound)
	}
	root, err := p.images.Root(image)
	return hostdriver.Disk{Path: p.path(id), ImagePath: root}, err
}

// SetQuota changes a disk's limit. One below what is used refuses further writes.
func (p *Pool) SetQuota(_ context.Context, id hostdriver.ID, quota int64) error {
	subvolume, err := p.find(p.path(id))
	if err != nil {
		return err
	}
	return p.ledger.setQuota(subvolume, quota)
}

// Used returns the bytes that count against the quota.
func (p *Pool) Used(_ context.Context, id hostdriver.ID) (int64, error) {
	subvolume, err := p.find(p.path(id))
	if err != nil {
		return 0, err
	}
	return p.ledger.used(subvolume)
}

// Destroy unlinks a disk. The kernel frees its blocks in the background.
func (p *Pool) Destroy(_ context.Context, id hostdriver.ID) error {
	return p.remove(p.path(id))
}

// Quarantine sets a disk aside.
func (p *Pool) Quarantine(_ context.Context, id hostdriver.ID) (string, error) {
	target, err := p.quarantine("", id)
	return filepath.Join(target, UpperDir), err
}

// List returns the disks outside quarantine.
func (p *Pool) List(context.Context) ([]hostdriver.ID, error) {
	return p.list("")
}
