//go:build linux

// Package disks keeps each sandbox's writable layer as a btrfs subvolume with a
// quota, in one file that grows as needed. It is not offered to other programs.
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

const quarantineDir = "quarantine"

// Pool is an installation's disks.
type Pool struct {
	config     hostdriver.Config
	imageRoot  func(digest string) (string, error)
	file       string
	mountpoint string
	// uncommitted is set while a new disk might not survive a power cut.
	uncommitted atomic.Bool

	mu    sync.Mutex
	ready bool
}

// Open returns the pool, which the first Maintain makes and mounts.
func Open(config hostdriver.Config, imageRoot func(digest string) (string, error)) *Pool {
	return &Pool{
		config:     config,
		imageRoot:  imageRoot,
		file:       filepath.Join(config.Dir, "disks-"+string(config.Installation)+".img"),
		mountpoint: filepath.Join(config.Dir, "disks"),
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
	upper := filepath.Join(p.path(id), UpperDir)
	return errors.Join(
		limitSubvolume(p.path(id), quota),
		os.Mkdir(filepath.Join(p.path(id), WorkDir), 0o700),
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
	root, err := p.imageRoot(image)
	return hostdriver.Disk{Path: p.path(id), ImagePath: root}, err
}

// SetQuota changes a disk's limit. One below what is used refuses further writes.
func (p *Pool) SetQuota(_ context.Context, id hostdriver.ID, quota int64) error {
	return limitSubvolume(p.path(id), quota)
}

// Used returns the bytes that count against the quota.
func (p *Pool) Used(_ context.Context, id hostdriver.ID) (int64, error) {
	return subvolumeUsage(p.path(id))
}

// Destroy unlinks a disk. The kernel frees its blocks in the background.
func (p *Pool) Destroy(_ context.Context, id hostdriver.ID) error {
	if err := p.requireMount(); err != nil {
		return err
	}
	subvolume, err := subvolumeID(p.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := namedRequest(p.mountpoint, requestSubvolDestroy, string(id)); err != nil {
		return fmt.Errorf("deleting the disk of %s: %w", id, err)
	}
	// Older kernels leave the quota group behind; newer ones refuse this and remove it themselves.
	_ = removeQgroup(p.mountpoint, subvolume)
	return nil
}

// Quarantine sets a disk aside.
func (p *Pool) Quarantine(_ context.Context, id hostdriver.ID) (string, error) {
	if err := p.requireMount(); err != nil {
		return "", err
	}
	target := filepath.Join(p.mountpoint, quarantineDir, string(id))
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return "", err
	}
	if err := os.Rename(p.path(id), target); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	// Once its claim is gone, a disk that a power cut moved back would be swept.
	dir, err := os.Open(p.mountpoint)
	if err != nil {
		return "", err
	}
	return filepath.Join(target, UpperDir), errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

// List returns the disks outside quarantine.
func (p *Pool) List(context.Context) ([]hostdriver.ID, error) {
	if err := p.requireMount(); err != nil {
		return nil, err
	}
	return hostdriver.IDsIn(p.mountpoint)
}
