//go:build linux

package disks

import (
	"errors"

	"coppice.dev/coppice/hostdriver"
)

// mountingRoom covers what btrfs sets aside for the few folders that overlayfs makes and removes.
const mountingRoom = 4 << 20

// LendRoom raises the limit of a nearly full disk until takeBack is called. An overlay that cannot
// write as it is mounted comes up read-only, and then nothing could be removed to make room.
func (p *Pool) LendRoom(disk hostdriver.Disk) (takeBack func() error, err error) {
	subvolume, err := p.find(disk.Path)
	if err != nil {
		return nil, err
	}
	l := &p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	a, accountErr := l.read(subvolume)
	limit, limitErr := l.counters(subvolume, "max_referenced")
	used, usedErr := l.counters(subvolume, "referenced", "rsv_data", "rsv_meta_pertrans")
	if err := errors.Join(accountErr, limitErr, usedErr); err != nil {
		return nil, err
	}
	if used+mountingRoom <= limit && a.Held == 0 || limit == 0 {
		return func() error { return nil }, nil
	}
	takeBack = func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		a, err := l.read(subvolume)
		if err != nil || a.Quota == 0 {
			return errors.Join(err, limitQgroup(l.mount, subvolume, limit, unlimited))
		}
		delete(l.restored, subvolume)
		return l.enforce(subvolume, a)
	}
	return takeBack, limitQgroup(l.mount, subvolume, used+mountingRoom, unlimited)
}
