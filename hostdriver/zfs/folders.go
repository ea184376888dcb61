package zfs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	gozfs "github.com/mistifyio/go-zfs/v3"

	"coppice.dev/coppice/hostdriver"
)

// folders does what disks and volumes have in common. Each is a mounted dataset with a quota.
type folders struct {
	d *Disks
	// suffix follows the id in their names.
	suffix string
}

func (f folders) name(id hostdriver.ID) string { return string(id) + f.suffix }

// maker makes a dataset with the given settings in one change to ZFS, and returns what it knows of it.
type maker func(name string, settings properties) (properties, error)

func (d *Disks) ownership(folder string) properties {
	return properties{installationProperty: string(d.config.Installation), instanceProperty: folder}
}

// add makes and mounts one.
func (f folders) add(ctx context.Context, id hostdriver.ID, quota int64, makeDataset maker) (string, error) {
	d, folder := f.d, f.d.path(live, f.name(id))
	if err := errors.Join(checkID(id), checkQuota(quota)); err != nil {
		return "", err
	}
	if err := d.ready(ctx); err != nil {
		return "", err
	}
	if _, err := f.d.find(ctx, id, f.suffix); err == nil || mounted(folder) {
		return "", fmt.Errorf("%s exists already, at %s", describe(f.name(id)), folder)
	}
	if err := d.Room(ctx); err != nil {
		return "", err
	}
	l, name, err := d.begin(ctx, f.name(id))
	if err != nil {
		return "", err
	}
	defer l.Unlock()
	settings := d.ownership(f.name(id))
	// A clone's quota counts only the blocks that it does not share with its origin, and counts its snapshots too.
	settings["quota"] = strconv.FormatInt(quota, 10)
	if l.name != f.name(id) {
		settings["mountpoint"] = folder
	}
	has, err := makeDataset(name, settings)
	if err != nil {
		// It may be there all the same, and must then be found by Destroy.
		_ = d.tidy(context.WithoutCancel(ctx), l)
		return "", fmt.Errorf("making %s: %w", describe(f.name(id)), orFull(err))
	}
	d.learn(l, []dataset{{name: name, has: has}})
	_, err = mount(ctx, name, folder)
	return folder, err
}

// clone makes a clone of a snapshot, and returns its settings and sizes.
func clone(origin, name string, settings properties) (properties, error) {
	made, err := (&gozfs.Dataset{Name: origin, Type: gozfs.DatasetSnapshot}).Clone(name, settings)
	switch err = plain(err); {
	case isMissing(err):
		return nil, fmt.Errorf("%w: %v", hostdriver.ErrNotFound, err)
	case err != nil:
		return nil, orFull(err)
	case made.Origin != origin:
		// go-zfs reports success for any dataset that is there already.
		return nil, fmt.Errorf("%s exists, and is no clone of %s", name, origin)
	}
	has := maps.Clone(settings)
	has["used"], has["referenced"] = strconv.FormatUint(made.Used, 10), strconv.FormatUint(made.Referenced, 10)
	return has, nil
}

// open asks ZFS for one, finishes what a crash left of its restore, and mounts it.
func (f folders) open(ctx context.Context, id hostdriver.ID) (dataset, error) {
	state, err := f.d.find(ctx, id, f.suffix)
	if err != nil {
		return dataset{}, err
	}
	if err := f.d.ready(ctx); err != nil {
		return dataset{}, err
	}
	state.line.Lock()
	defer state.line.Unlock()
	current, err := f.current(ctx, id, state.line)
	if err == nil {
		_, err = mount(ctx, current.name, f.d.path(live, f.name(id)))
	}
	return current, err
}

// current returns the member in use of a line that the caller holds.
func (f folders) current(ctx context.Context, id hostdriver.ID, l *line) (dataset, error) {
	members, err := f.d.settle(ctx, l, false)
	current, ok := inUse(members)
	if err == nil && !ok {
		err = errNotFound(f.name(id))
	}
	return current, err
}

// SetQuota changes a limit. One below what is used refuses further writes.
func (f folders) SetQuota(ctx context.Context, id hostdriver.ID, quota int64) error {
	if err := checkQuota(quota); err != nil {
		return err
	}
	state, err := f.d.find(ctx, id, f.suffix)
	if err != nil {
		return err
	}
	if err := f.d.ready(ctx); err != nil {
		return err
	}
	state.line.RLock()
	defer state.line.RUnlock()
	return f.setQuota(ctx, id, state, quota)
}

// setQuota runs no tool for a quota that is in force. The caller holds the line, which keeps other changes away.
func (f folders) setQuota(ctx context.Context, id hostdriver.ID, state *disk, quota int64) error {
	state.Lock()
	defer state.Unlock()
	if state.gone {
		return errNotFound(f.name(id))
	}
	if restored := path.Base(state.dataset) != state.line.name; restored && state.wanted != quota {
		if err := set(state.dataset, quotaProperty, strconv.FormatInt(quota, 10)); err != nil {
			return fmt.Errorf("limiting %s: %w", describe(f.name(id)), err)
		}
		f.d.config.Reached("record quota")
	}
	if allowed := max(quota-state.earlier, 1); state.quota != allowed {
		inForce, err := limit(ctx, state.dataset, allowed)
		if err != nil {
			return fmt.Errorf("limiting %s: %w", describe(f.name(id)), err)
		}
		state.quota = inForce
		f.d.config.Reached("set quota")
	}
	state.wanted = quota
	return nil
}

// leave runs work on the dataset in use, if there is one.
func (f folders) leave(ctx context.Context, id hostdriver.ID, work func(*line, dataset) error) error {
	state, err := f.d.find(ctx, id, f.suffix)
	if errors.Is(err, hostdriver.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return f.d.change(ctx, state.line, func() error {
		current, err := f.current(ctx, id, state.line)
		if errors.Is(err, hostdriver.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		return work(state.line, current)
	})
}

// Destroy removes one. The dataset of a disk with snapshots is retired, and goes with the last of them.
func (f folders) Destroy(ctx context.Context, id hostdriver.ID) error {
	return f.leave(ctx, id, func(l *line, current dataset) error {
		if current.hasOwnSnapshots() {
			return f.d.finish(ctx, l, set(current.name, stateProperty, retiredState), "retire clone")
		}
		err := f.d.remove(ctx, current)
		if err == nil {
			l.members = slices.DeleteFunc(l.members, func(name string) bool { return name == current.name })
		} else {
			err = fmt.Errorf("deleting %s: %w", describe(f.name(id)), err)
		}
		return f.d.finish(ctx, l, err, "destroy clone")
	})
}

// Quarantine sets one aside, where it stays mounted. A disk's snapshots stay as they are.
func (f folders) Quarantine(ctx context.Context, id hostdriver.ID) (string, error) {
	folder := f.d.path(quarantined, f.name(id))
	if err := checkID(id); err != nil {
		return "", err
	}
	if err := f.d.ready(ctx); err != nil {
		return "", err
	}
	return folder, f.leave(ctx, id, func(l *line, current dataset) error {
		if mounted(folder) {
			return fmt.Errorf("an earlier one of %s is in quarantine at %s: destroy its dataset first", describe(f.name(id)), folder)
		}
		if err := f.d.finish(ctx, l, set(current.name, stateProperty, quarantinedState), "quarantine dataset"); err != nil {
			return err
		}
		_, err := mount(ctx, current.name, folder)
		return err
	})
}

// List asks ZFS for those outside quarantine, mounted or not.
func (f folders) List(ctx context.Context) ([]hostdriver.ID, error) {
	all, err := f.d.readAll(ctx, listingProperties)
	var ids []hostdriver.ID
	for _, member := range all {
		name, fits := strings.CutSuffix(member.folder(), f.suffix)
		if id, ok := hostdriver.ParseID(name); ok && fits && member.state() == "" {
			ids = append(ids, id)
		}
	}
	// In the middle of a restore, a disk has two datasets.
	slices.Sort(ids)
	return slices.Compact(ids), err
}
