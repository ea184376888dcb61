package zfs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"coppice.dev/coppice/hostdriver"
)

var errNoRoom = fmt.Errorf("%w: the ZFS pool has no room; free some space, or delete sandboxes, snapshots or volumes", hostdriver.ErrFull)

// reserveOf is how much of a pool is kept from sandboxes, for the store and the rest of the host.
func reserveOf(capacity int64) int64 {
	const most = 2 << 30
	return min(capacity/8, most)
}

// keepReserve holds the quota above all disks at what they use, plus what the pool has free beyond the reserve.
// ZFS's own reservation would have to be on the dataset with the store, which is the operator's. The
// disks' writes leave the sum as it is, so the quota moves only when the rest of the pool has changed.
func (d *Disks) keepReserve(ctx context.Context) error {
	pool, poolErr := mountedSpace(d.top)
	disks, disksErr := mountedSpace(filepath.Join(d.top, live))
	if err := errors.Join(poolErr, disksErr); err != nil {
		return err
	}
	reserve := d.reserve.Load()
	if drift := disks.free - max(pool.free-reserve, 0); max(drift, -drift) <= reserve/4 {
		return nil
	}
	root, err := d.root(ctx)
	if err != nil {
		return err
	}
	all, err := get(ctx, root+"/"+live, "used")
	if err != nil {
		return err
	}
	if _, err := limit(ctx, root+"/"+live, all.number("used")+max(pool.free-reserve, 1)); err != nil {
		return fmt.Errorf("keeping part of the pool free: %w", err)
	}
	d.config.Reached("keep reserve")
	return nil
}

// Room refuses new work while the pool, or the file system with the data folder, is nearly full.
func (d *Disks) Room(context.Context) error {
	const leastForStore = 32 << 20
	disks, err := mountedSpace(filepath.Join(d.top, live))
	if err != nil {
		return err
	}
	if disks.free <= d.reserve.Load()/8 {
		return errNoRoom
	}
	store, err := spaceAt(d.config.Dir)
	if err == nil && store.free < leastForStore {
		return fmt.Errorf("%w: the disk that holds the data folder has no room; free some space or delete sandboxes", hostdriver.ErrFull)
	}
	return err
}

// Used returns the bytes that count against the quota.
func (f folders) Used(ctx context.Context, id hostdriver.ID) (int64, error) {
	state, err := f.d.find(ctx, id, f.suffix)
	if err != nil {
		return 0, err
	}
	state.Lock()
	defer state.Unlock()
	if !f.d.loaded.Load() {
		// It may not be mounted, as when a command looks on beside the daemon.
		has, err := get(ctx, state.dataset, "used")
		return state.earlier + has.number("used"), err
	}
	own, ownErr := mountedSpace(f.d.path(live, f.name(id)))
	all, allErr := mountedSpace(filepath.Join(f.d.top, live))
	if err := errors.Join(ownErr, allErr); err != nil {
		return 0, err
	}
	// With clearly less room than its neighbours, it is its own quota that sets what is free.
	if own.free < all.free-all.free/16 {
		return state.earlier + max(state.quota-own.free, 0), nil
	}
	// Otherwise statfs shows only its growth, which falls short by what it has deleted of its origin and its snapshots.
	return state.earlier + max(own.held-state.shared, 0), nil
}

// tighten lowers a quota that had to stay above the wanted one, as the disk's files are removed.
func (d *Disks) tighten(ctx context.Context, folder string, state *disk) error {
	const worthwhile = 1 << 20
	if state.quota == state.allowed() || state.wanted == 0 {
		return nil
	}
	own, err := mountedSpace(d.path(live, folder))
	if err != nil || own.free < worthwhile {
		return err
	}
	inForce, err := limit(ctx, state.dataset, state.allowed())
	if err == nil {
		state.quota = inForce
	}
	return err
}
