//go:build linux

package disks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/datadir"
)

const (
	initialSize = 256 << 20
	// headroom is the free space that the pool grows to, ahead of its writers. It stays above a default quota.
	headroom = 6 << 30
	// leastHeadroom is worth all that the host can spare.
	leastHeadroom = 1 << 30
	// maxHostReserve is what growth leaves to the store and the rest of the host.
	maxHostReserve = 1 << 30
	growthStep     = 64 << 20
	// Below these, new sandboxes are refused so that those running can go on.
	minPoolFree = 96 << 20
	minHostFree = 96 << 20
)

// Maintain mounts the pool if it is not mounted, and grows it before it fills.
func (p *Pool) Maintain(ctx context.Context) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var repairs []string
	if !p.mounted() {
		if err := p.mount(ctx); err != nil {
			return nil, fmt.Errorf("mounting the sandboxes' disks: %w", err)
		}
		if p.ready {
			repairs = append(repairs, "the sandboxes' disks had been unmounted, and were mounted again")
			if err := p.ledger.review(); err != nil {
				return repairs, err
			}
		}
	}
	if !p.ready {
		// A crash may have come between the steps of a first start or of a growth.
		if err := errors.Join(enableQuotas(p.mountpoint), p.fillFile(), p.clearDrafts(), p.ledger.review()); err != nil {
			return nil, fmt.Errorf("preparing the sandboxes' disks: %w", err)
		}
		p.ready = true
	}
	if p.uncommitted.Swap(false) {
		// This fails when no transaction is open, and then nothing is pending.
		_ = startCommit(p.mountpoint)
	}
	return repairs, errors.Join(p.grow(), p.ledger.settle(), p.images.ClearDrafts())
}

// growNow does not leave it to the next Maintain to make room for a writer that is about to start.
func (p *Pool) growNow() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.requireMount(); err != nil {
		return err
	}
	return p.grow()
}

// Room refuses new work while either the pool or the disk beneath it is nearly full.
func (p *Pool) Room(context.Context) error {
	host, _, err := space(p.config.Dir)
	if err != nil {
		return err
	}
	pool, _, err := space(p.mountpoint)
	if err != nil {
		return err
	}
	if host < minHostFree || pool < minPoolFree {
		return fmt.Errorf("%w: the disk that holds the data folder has no room; free some space or delete sandboxes", hostdriver.ErrFull)
	}
	return nil
}

func (p *Pool) mounted() bool {
	var status unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, p.mountpoint, 0, 0, &status)
	return err == nil && status.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func (p *Pool) mount(ctx context.Context) error {
	if _, err := os.Stat(p.file); errors.Is(err, fs.ErrNotExist) {
		if err := p.format(ctx); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(p.mountpoint, 0o700); err != nil {
		return err
	}
	device, err := openLoop(p.file)
	if err != nil {
		return err
	}
	defer func() { _ = device.Close() }()
	// A discard would punch a hole in the file, and give away space that btrfs counts on.
	return unix.Mount(device.Name(), p.mountpoint, "btrfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, "nodiscard")
}

func (p *Pool) format(ctx context.Context) error {
	draft := p.file + ".new"
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	if err := allocate(draft, initialSize); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	mkfs := exec.CommandContext(ctx, "mkfs.btrfs", "--quiet", "--nodiscard", "--metadata", "single", "--data", "single", draft)
	if output, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.btrfs: %w: %s", err, output)
	}
	if err := os.Rename(draft, p.file); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(p.file))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (p *Pool) grow() error {
	free, _, err := space(p.mountpoint)
	if err != nil || free > headroom*3/4 {
		return err
	}
	hostFree, hostSize, err := space(p.config.Dir)
	if err != nil {
		return err
	}
	// On a tight disk, hold no more than half of what is free beyond that.
	spare := hostFree - min(maxHostReserve, hostSize/4)
	extra := min(headroom-free, max((spare-free)/2, min(spare, leastHeadroom-free))) / growthStep * growthStep
	if extra <= 0 {
		return nil
	}
	info, err := os.Stat(p.file)
	if err != nil {
		return err
	}
	if err := allocate(p.file, info.Size()+extra); err != nil {
		return fmt.Errorf("growing the sandboxes' disks: %w", err)
	}
	return p.fillFile()
}

// fillFile extends the loop device and the file system to the file's size.
func (p *Pool) fillFile() error {
	device, err := openLoop(p.file)
	if err != nil {
		return err
	}
	defer func() { _ = device.Close() }()
	if err := unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0); err != nil {
		return err
	}
	return namedRequest(p.mountpoint, requestResize, "max")
}

// allocate reserves every block of the file. In a sparse file, a host that
// filled up would fail btrfs's own writes and turn every disk read-only.
func allocate(path string, size int64) error {
	if err := datadir.Reserve(path, size); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return errors.Join(file.Truncate(size), file.Sync())
}

func space(path string) (free, size int64, err error) {
	var stats unix.Statfs_t
	if err := unix.Statfs(path, &stats); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(stats.Bavail) * stats.Bsize, int64(stats.Blocks) * stats.Bsize, nil
}

// Purge unmounts the pool and deletes it with every disk.
func (p *Pool) Purge() error {
	if p.mounted() {
		if err := unix.Unmount(p.mountpoint, unix.MNT_DETACH); err != nil {
			return &os.PathError{Op: "unmount", Path: p.mountpoint, Err: err}
		}
	}
	return errors.Join(os.RemoveAll(p.mountpoint), os.RemoveAll(p.file), os.RemoveAll(p.file+".new"))
}
