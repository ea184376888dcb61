//go:build linux

package disks

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// freeingPatience bounds a restore's wait for the replaced files to stop counting.
const freeingPatience = 3 * time.Second

// snapshots are not marked read-only, since btrfs could then not rename them. Nothing writes to them.
type snapshots struct{ pool *Pool }

// Snapshots keeps copies of the disks beside them.
func (p *Pool) Snapshots() hostdriver.Snapshots { return snapshots{p} }

func (s snapshots) path(id hostdriver.ID) string {
	return filepath.Join(s.pool.mountpoint, snapshotsDir, string(id))
}

// copy leaves a copy of source at draft, free of the limit that it may have inherited.
func (s snapshots) copy(source, draft string) (uint64, error) {
	if err := snapshotSubvolume(source, draft); err != nil {
		return 0, &os.PathError{Op: "snapshot", Path: source, Err: err}
	}
	s.pool.config.Reached("copy subvolume")
	if err := limitSubvolume(draft, unlimited); err != nil {
		return 0, err
	}
	return subvolumeID(draft)
}

func (s snapshots) Take(ctx context.Context, id, diskID hostdriver.ID) error {
	p := s.pool
	disk, err := p.find(p.path(diskID))
	if err != nil {
		return err
	}
	if err := errors.Join(p.Room(ctx), writeBack(p.mountpoint)); err != nil {
		return err
	}
	return p.withDraft(func(draft string) error {
		usedBefore, err := p.ledger.beforeSnapshot(disk)
		if err != nil {
			return err
		}
		snapshot, err := s.copy(p.path(diskID), draft)
		if err != nil {
			return err
		}
		// A live overlay keeps half-copied files here, and a mount that cannot clear them is read-only.
		if err := os.RemoveAll(filepath.Join(draft, WorkDir, "work")); err != nil {
			return err
		}
		if err := p.ledger.openSnapshot(snapshot, disk, usedBefore, measureIfSmall(draft)); err != nil {
			return err
		}
		return s.publish(draft, id)
	})
}

func (s snapshots) publish(draft string, id hostdriver.ID) error {
	if err := publish(draft, s.path(id)); err != nil {
		return err
	}
	s.pool.config.Reached("publish snapshot")
	return commit(s.pool.mountpoint)
}

func (s snapshots) Size(_ context.Context, id hostdriver.ID) (int64, error) {
	snapshot, err := s.pool.find(s.path(id))
	if err != nil {
		return 0, err
	}
	account, err := s.pool.ledger.read(snapshot)
	return account.Size, err
}

// locate finds a snapshot and the image beneath it.
func (s snapshots) locate(id hostdriver.ID, image string) (uint64, hostdriver.Layer, error) {
	snapshot, err := s.pool.find(s.path(id))
	if err != nil {
		return 0, hostdriver.Layer{}, err
	}
	layer, err := s.layer(s.path(id), image)
	return snapshot, layer, err
}

func (s snapshots) layer(subvolume, image string) (hostdriver.Layer, error) {
	root, err := s.pool.images.Root(image)
	return hostdriver.Layer{Path: filepath.Join(subvolume, UpperDir), Overlay: true, ImagePath: root}, err
}

func (s snapshots) Clone(ctx context.Context, diskID, id hostdriver.ID, image string, quota int64) (hostdriver.Disk, error) {
	p := s.pool
	snapshot, _, err := s.locate(id, image)
	if err != nil {
		return hostdriver.Disk{}, err
	}
	if err := p.withDraft(func(draft string) error {
		disk, err := s.copy(s.path(id), draft)
		if err != nil {
			return err
		}
		if err := p.ledger.openClone(disk, snapshot, quota); err != nil {
			return err
		}
		return publish(draft, p.path(diskID))
	}); err != nil {
		return hostdriver.Disk{}, err
	}
	p.config.Reached("publish clone")
	p.uncommitted.Store(true)
	return p.Open(ctx, diskID, image)
}

func (s snapshots) Restore(ctx context.Context, diskID, id hostdriver.ID, image string, quota int64) error {
	p := s.pool
	snapshot, _, err := s.locate(id, image)
	if err != nil {
		return err
	}
	old, err := p.find(p.path(diskID))
	if err != nil {
		return err
	}
	if err := p.withDraft(func(draft string) error {
		disk, err := s.copy(s.path(id), draft)
		if err != nil {
			return err
		}
		if err := p.ledger.openRestored(disk, snapshot, old, quota); err != nil {
			return err
		}
		if err := unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, p.path(diskID), unix.RENAME_EXCHANGE); err != nil {
			return &os.PathError{Op: "replace", Path: p.path(diskID), Err: err}
		}
		p.config.Reached("swap disk")
		return nil
	}); err != nil {
		return err
	}
	if err := commit(p.mountpoint); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, freeingPatience)
	defer cancel()
	p.ledger.awaitFreed(ctx, old)
	return nil
}

func (s snapshots) Read(_ context.Context, id hostdriver.ID, image string, read func(hostdriver.Layer) error) error {
	_, layer, err := s.locate(id, image)
	if err != nil {
		return err
	}
	return read(layer)
}

func (s snapshots) ReadRoot(ctx context.Context, id hostdriver.ID, image string, read func(root string) error) error {
	return s.Read(ctx, id, image, func(layer hostdriver.Layer) error { return readMerged(layer, read) })
}

func (s snapshots) Write(_ context.Context, id hostdriver.ID, image string, quota int64, write func(hostdriver.Layer) error) error {
	p := s.pool
	if err := p.growNow(); err != nil {
		return err
	}
	return p.withDraft(func(draft string) error {
		layer, err := s.layer(draft, image)
		if err != nil {
			return err
		}
		if err := createSubvolume(draft); err != nil {
			return err
		}
		p.config.Reached("draft snapshot")
		if err := furnish(draft, quota); err != nil {
			return err
		}
		if err := write(layer); err != nil {
			return err
		}
		snapshot, err := subvolumeID(draft)
		if err != nil {
			return err
		}
		if err := errors.Join(limitSubvolume(draft, unlimited), flush(p.mountpoint)); err != nil {
			return err
		}
		if err := p.ledger.openWritten(snapshot); err != nil {
			return err
		}
		return s.publish(draft, id)
	})
}

func (s snapshots) Destroy(_ context.Context, id hostdriver.ID) error {
	p := s.pool
	if _, err := p.find(s.path(id)); errors.Is(err, hostdriver.ErrNotFound) {
		return nil
	}
	if err := p.remove(s.path(id)); err != nil {
		return err
	}
	p.config.Reached("delete snapshot")
	// Its disk may be waiting for the room.
	p.ledger.hurry.Store(true)
	return commit(p.mountpoint)
}

func (s snapshots) Quarantine(_ context.Context, id hostdriver.ID) (string, error) {
	target, err := s.pool.quarantine(snapshotsDir, id)
	return filepath.Join(target, UpperDir), err
}

func (s snapshots) List(context.Context) ([]hostdriver.ID, error) {
	return s.pool.list(snapshotsDir)
}
