package zfs

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"

	"coppice.dev/coppice/hostdriver"
)

// Restore rolls a disk back to its newest snapshot. ZFS would destroy the later ones to reach
// any other, so then a clone of the snapshot takes the disk's place, and the old dataset is retired.
func (s snapshots) Restore(ctx context.Context, disk, id hostdriver.ID, image string, quota int64) error {
	if err := errors.Join(checkID(disk), checkID(id), checkQuota(quota)); err != nil {
		return err
	}
	d := s.d
	if err := d.ready(ctx); err != nil {
		return err
	}
	state, err := d.find(ctx, disk, "")
	if err != nil {
		return err
	}
	if found, err := s.ofImage(ctx, id, image); err != nil {
		return err
	} else if found.line != state.line {
		// It needs two lines, and two disks that took each other's snapshots would wait for ever.
		d.crossing.Lock()
		defer d.crossing.Unlock()
	}
	return d.change(ctx, state.line, func() error {
		current, err := d.current(ctx, disk, state.line)
		if err != nil {
			return err
		}
		found, err := d.findSnapshot(ctx, id)
		if err != nil {
			return err
		}
		if found.name == current.newest() {
			err = s.rollBack(ctx, state.line, current)
		} else {
			err = s.replace(ctx, state.line, current, found, quota)
		}
		if err != nil {
			return fmt.Errorf("restoring %s: %w", describe(string(disk)), err)
		}
		if err := d.setQuota(ctx, disk, state, quota); err != nil {
			return err
		}
		_, err = mount(ctx, state.dataset, d.path(live, string(disk)))
		return err
	})
}

func (s snapshots) rollBack(ctx context.Context, l *line, current dataset) error {
	// A new mount has nothing of the old files in its caches.
	if err := unmount(ctx, current.name, s.d.path(live, current.folder())); err != nil {
		return err
	}
	s.d.config.Reached("unmount clone")
	return s.d.finish(ctx, l, orFull(rollBack(ctx, current.newest())), "roll back clone")
}

func (s snapshots) replace(ctx context.Context, l *line, current dataset, found snapshot, quota int64) error {
	if err := s.d.Room(ctx); err != nil {
		return err
	}
	name := path.Dir(current.name) + "/" + unique(current.folder())
	settings := s.d.ownership(current.folder())
	settings[lineProperty], settings[replacesProperty] = l.name, path.Base(current.name)
	settings[quotaProperty], settings["mountpoint"] = strconv.FormatInt(quota, 10), "none"
	l.members = append(l.members, name)
	makeClone := func(found snapshot) error {
		_, err := found.clone(name, settings)
		return err
	}
	if found.line == l {
		return s.d.finish(ctx, l, makeClone(found), "clone replacement")
	}
	return s.d.finish(ctx, l, s.use(ctx, found.id, makeClone), "clone replacement")
}
