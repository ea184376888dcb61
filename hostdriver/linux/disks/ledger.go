//go:build linux

package disks

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
)

// ledger makes a disk's quota count what it has written, also where only its snapshots still hold that.
//
// Simple quotas charge a block to the subvolume that wrote it until the block is freed. That is
// the rule already, except that a restored disk must answer for the subvolumes before it.
//
// Ordinary quota groups count what a subvolume refers to, and what it alone does. The first may pass
// the quota by what the disk began with; the second gets what its snapshots leave. A parent group
// would be exact, but each snapshot in one stops all counting until the pool has been scanned.
type ledger struct {
	mount string
	// hurry asks for deleted subvolumes to be freed before the kernel's next round.
	hurry, flushing atomic.Bool

	mu      sync.Mutex
	qgroups string
	simple  bool
	// restored holds the disks that have former subvolumes, and the limit that each was last given.
	restored map[uint64]int64
	// deleted holds the subvolumes whose quota groups may remain.
	deleted map[uint64]bool
	// rounds is how many more times those are looked at.
	rounds int
}

// former returns what a disk's former subvolumes own, and those that own anything.
func (l *ledger) former(a account) (total int64, owners []uint64, err error) {
	for _, subvolume := range a.Former {
		bytes, err := l.counters(subvolume, "referenced", "rsv_data")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, nil, err
		}
		if bytes > 0 {
			total, owners = total+bytes, append(owners, subvolume)
		}
	}
	return total, owners, nil
}

// enforce gives a disk the limits that follow from its account.
func (l *ledger) enforce(disk uint64, a account) error {
	left := func(taken int64) int64 { return max(a.Quota-taken, 1) }
	if !l.simple {
		exclusive := int64(unlimited)
		if a.Held > 0 {
			exclusive = left(a.Held)
		}
		return limitQgroup(l.mount, disk, a.Quota+a.Size, exclusive)
	}
	taken, owners, err := l.former(a)
	if err != nil {
		return err
	}
	if l.restored[disk] != left(taken) {
		if err := limitQgroup(l.mount, disk, left(taken), unlimited); err != nil {
			return err
		}
	}
	if l.restored[disk] = left(taken); len(owners) == 0 {
		delete(l.restored, disk)
	}
	return nil
}

func (l *ledger) update(disk uint64, a account) error {
	if err := l.write(disk, a); err != nil {
		return err
	}
	return l.enforce(disk, a)
}

func (l *ledger) setQuota(subvolume uint64, quota int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch a, err := l.read(subvolume); {
	case err != nil:
		return err
	case a.Quota == 0:
		return limitQgroup(l.mount, subvolume, quota, unlimited)
	case a.Quota == quota:
		return l.enforce(subvolume, a)
	default:
		a.Quota = quota
		return l.update(subvolume, a)
	}
}

// used counts committed bytes and those still on their way to the disk.
func (l *ledger) used(subvolume uint64) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A diagnosis asks without setting the pool up.
	if l.qgroups == "" {
		if err := l.identify(); err != nil {
			return 0, err
		}
	}
	a, err := l.read(subvolume)
	if err != nil {
		return 0, err
	}
	own, err := l.counters(subvolume, "referenced", "rsv_data")
	switch {
	case err != nil:
		return 0, err
	case len(a.Former) > 0:
		taken, _, err := l.former(a)
		if _, watched := l.restored[subvolume]; watched && err == nil {
			// Room that is reported must be there.
			err = l.enforce(subvolume, a)
		}
		return own + taken, err
	case l.simple:
		return own, nil
	case a.Held > 0:
		alone, err := l.counters(subvolume, "exclusive", "rsv_data")
		return max(own-a.Size, a.Held+alone), err
	}
	return max(own-a.Size, 0), nil
}

// beforeSnapshot returns what openSnapshot must know of the disk as it was.
func (l *ledger) beforeSnapshot(disk uint64) (int64, error) {
	l.mu.Lock()
	simple := l.simple
	l.mu.Unlock()
	if simple {
		return 0, nil
	}
	// Removed files count until a commit.
	if err := commit(l.mount); err != nil {
		return 0, err
	}
	return l.used(disk)
}

// openSnapshot records a snapshot of a disk, whose files add up to measured at most.
func (l *ledger) openSnapshot(snapshot, disk uint64, usedBefore, measured int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, err := l.read(disk)
	if err != nil {
		return err
	}
	if l.simple {
		// No counter says what a subvolume refers to, but it cannot be more than this.
		written, err := l.counters(disk, "referenced")
		if err != nil {
			return err
		}
		return l.write(snapshot, account{Size: min(a.Size+written, measured)})
	}
	size, err := l.counters(snapshot, "referenced")
	if err != nil {
		return err
	}
	if a.Quota == 0 {
		if a.Quota, err = l.counters(disk, "max_referenced"); err != nil {
			return err
		}
		a.Family = disk
	}
	// Never zero, as a disk with a snapshot needs both limits.
	held := max(max(usedBefore, size-a.Size)-a.Held, 1)
	if err := l.write(snapshot, account{Size: size, Family: a.Family, Held: held}); err != nil {
		return err
	}
	a.Held += held
	return l.update(disk, a)
}

// openWritten records a snapshot that shares nothing, once it has been flushed.
func (l *ledger) openWritten(snapshot uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	size, err := l.counters(snapshot, "referenced")
	if err != nil {
		return err
	}
	return l.write(snapshot, account{Size: size})
}

func (l *ledger) openClone(disk, snapshot uint64, quota int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	origin, err := l.read(snapshot)
	if err != nil {
		return err
	}
	a := account{Quota: quota, Size: origin.Size}
	if !l.simple {
		a.Family = disk
	}
	return l.update(disk, a)
}

// openRestored has a copy of a snapshot take over the debts of the disk that it replaces.
func (l *ledger) openRestored(disk, snapshot, old uint64, quota int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	origin, err := l.read(snapshot)
	if err != nil {
		return err
	}
	a, err := l.read(old)
	if err != nil {
		return err
	}
	a.Quota = quota
	if l.simple || origin.Family == 0 || origin.Family != a.Family {
		a.Size = origin.Size
	}
	if l.simple {
		if _, a.Former, err = l.former(a); err != nil {
			return err
		}
		a.Former = append(a.Former, old)
	} else if a.Family == 0 {
		a.Family = disk
	}
	return l.update(disk, a)
}

// close ends the account of a subvolume that has been deleted.
func (l *ledger) close(subvolume uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closeLocked(subvolume)
}

func (l *ledger) closeLocked(subvolume uint64) error {
	l.deleted[subvolume], l.rounds = true, settlingRounds
	delete(l.restored, subvolume)
	a, err := l.read(subvolume)
	if err == nil && a.Quota == 0 && a.Held > 0 {
		err = l.release(subvolume, a)
	}
	if err != nil {
		return err
	}
	if err := os.Remove(l.accountPath(subvolume)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// release hands what a deleted snapshot shared to the next of its family. After
// the last there is only the disk, whose own counter then has those blocks.
func (l *ledger) release(snapshot uint64, closed account) error {
	// The group is missing only after a crash, and then nothing is known to be freed.
	freed, _ := l.counters(snapshot, "exclusive")
	shared := max(closed.Held-freed, 0)
	all, err := numbersIn(l.mount+"/"+accountsDir, "")
	if err != nil {
		return err
	}
	var held int64
	disks := map[uint64]account{}
	for _, member := range slices.DeleteFunc(all, func(n uint64) bool { return n == snapshot || n < closed.Family }) {
		a, err := l.read(member)
		switch {
		case err != nil:
			return err
		case a.Family != closed.Family:
			continue
		case a.Quota > 0:
			disks[member] = a
			continue
		case member > snapshot && shared > 0:
			a.Held, shared = a.Held+shared, 0
			if err := l.write(member, a); err != nil {
				return err
			}
		}
		held += a.Held
	}
	for disk, a := range disks {
		a.Held = held
		if err := l.update(disk, a); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
