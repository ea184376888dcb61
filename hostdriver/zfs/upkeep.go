package zfs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Maintain finishes what was cut short, mounts what is not mounted, and keeps the reserve. While all is well it runs no tool.
func (d *Disks) Maintain(ctx context.Context) ([]string, error) {
	d.upkeep.Lock()
	defer d.upkeep.Unlock()
	repairs, err := d.bringUp(ctx)
	if err != nil {
		return repairs, err
	}
	d.mu.Lock()
	lines := slices.Collect(maps.Values(d.lines))
	d.mu.Unlock()
	var problems []error
	for _, l := range lines {
		// Whoever holds a line is in the middle of a change, and settles it.
		if !l.unsettled.Load() || !l.TryLock() {
			continue
		}
		l.Unlock()
		problems = append(problems, d.change(ctx, l, func() error {
			if !l.unsettled.Load() {
				return nil
			}
			members, err := d.settle(ctx, l, true)
			if err == nil {
				d.mountQuarantined(ctx, members)
				repairs = append(repairs, "finished a change to the datasets of "+l.name)
			}
			return err
		}))
	}
	d.mu.Lock()
	known := maps.Clone(d.disks)
	d.mu.Unlock()
	problems = append(problems, d.images.clearIfIdle(ctx), d.keepReserve(ctx))
	for folder, state := range known {
		repair, err := d.maintainDisk(ctx, folder, state)
		if repair != "" {
			repairs = append(repairs, repair)
		}
		problems = append(problems, err)
	}
	return repairs, errors.Join(problems...)
}

func (d *Disks) maintainDisk(ctx context.Context, folder string, state *disk) (repair string, err error) {
	if !state.line.TryRLock() {
		return "", nil
	}
	defer state.line.RUnlock()
	if !state.TryLock() {
		return "", nil
	}
	defer state.Unlock()
	if state.gone {
		return "", nil
	}
	did, err := mount(ctx, state.dataset, d.path(live, folder))
	if isMissing(err) {
		// Open tells its sandbox so.
		state.gone = true
		return "", nil
	} else if err != nil {
		return "", err
	}
	if did {
		d.config.Reached("mount clone")
		repair = fmt.Sprintf("mounted %s again", describe(folder))
	}
	return repair, d.tighten(ctx, folder, state)
}

// mountQuarantined ignores failures. Only the operator reads these, so one that will not mount holds up no sandbox.
func (d *Disks) mountQuarantined(ctx context.Context, members []dataset) {
	for _, member := range members {
		if folder := d.path(quarantined, member.folder()); member.has["mountpoint"] == folder {
			_, _ = mount(ctx, member.name, folder)
		}
	}
}

// ready does for its caller what the next Maintain would, if the shared datasets are not in place.
func (d *Disks) ready(ctx context.Context) error {
	if d.inPlace() {
		return nil
	}
	d.upkeep.Lock()
	defer d.upkeep.Unlock()
	_, err := d.bringUp(ctx)
	return err
}

func (d *Disks) inPlace() bool {
	return d.loaded.Load() && mounted(d.top) && mounted(filepath.Join(d.top, live)) && mounted(filepath.Join(d.top, quarantined))
}

// bringUp makes and mounts the shared datasets, and learns which disks there are.
func (d *Disks) bringUp(ctx context.Context) (repairs []string, err error) {
	if d.inPlace() {
		return nil, nil
	}
	first := !d.loaded.Load()
	root, err := d.establishRoot(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := getTree(ctx, root, installationProperty, instanceProperty, "mountpoint")
	if err != nil {
		return nil, err
	}
	for _, group := range []string{live, quarantined} {
		if tree[root+"/"+group] == nil {
			if err := create(root+"/"+group, nil); err != nil {
				return nil, err
			}
			d.config.Reached("create " + group + " dataset")
		}
		if _, err := mount(ctx, root+"/"+group, filepath.Join(d.top, group)); err != nil {
			return nil, err
		}
	}
	if !first {
		repairs = append(repairs, "mounted "+root+" again")
	}
	for name, has := range tree {
		if d.owns(name, has) {
			d.mountQuarantined(ctx, []dataset{{name: name, has: has}})
		}
	}
	if err := d.load(ctx); err != nil {
		return nil, err
	}
	pool, err := get(ctx, poolOf(root), "used", "available")
	if err != nil {
		return nil, err
	}
	d.reserve.Store(reserveOf(pool.number("used") + pool.number("available")))
	if err := d.keepReserve(ctx); err != nil {
		return nil, err
	}
	d.loaded.Store(true)
	return repairs, nil
}

// establishRoot leaves the installation's dataset mounted and closed.
func (d *Disks) establishRoot(ctx context.Context) (string, error) {
	above, err := d.parent.establish(ctx)
	if err != nil {
		return "", err
	}
	root := above + "/" + string(d.config.Installation)
	has, err := get(ctx, root, installationProperty, "mountpoint", "snapdir")
	switch {
	case isMissing(err):
		settings := rootSettings(d.top)
		settings[installationProperty] = string(d.config.Installation)
		if err := create(root, settings); err != nil {
			return "", err
		}
		d.config.Reached("create installation dataset")
	case err != nil:
		return "", err
	default:
		if err := d.checkRoot(root, has); err != nil {
			return "", err
		}
		if has["mountpoint"] != d.top {
			// The data folder has moved.
			if err := set(root, "mountpoint", d.top); err != nil {
				return "", err
			}
		}
	}
	// Through .zfs, a jail could read what its snapshots hold, and keep them mounted.
	if has["snapdir"] != "disabled" {
		if err := set(root, "snapdir", "disabled"); err != nil {
			return "", fmt.Errorf("closing .zfs, which needs OpenZFS 2.3 or later: %w", err)
		}
	}
	if _, err := mount(ctx, root, d.top); err != nil {
		return "", err
	}
	// Disks hold set-uid programs that tenants wrote.
	return root, os.Chmod(d.top, 0o700)
}

// rootSettings override whatever the parent would hand down to a sandbox's root.
func rootSettings(mountpoint string) properties {
	return properties{
		"mountpoint": mountpoint, "setuid": "on", "exec": "on", "readonly": "off", "atime": "off", "sharenfs": "off", "xattr": "on",
		// Snapshot tools heed this. Their snapshots would count against each quota.
		"com.sun:auto-snapshot": "false",
	}
}

// checkRoot refuses a dataset that is not ours, or that is the original's when this data folder is a copy.
func (d *Disks) checkRoot(root string, has properties) error {
	if has[installationProperty] != string(d.config.Installation) {
		return &problem{root + " was not made by this installation", fmt.Sprintf("zfs rename %s %[1]s-other", root)}
	}
	if other := filepath.Dir(has["mountpoint"]); other != d.config.Dir && filepath.IsAbs(other) {
		if recorded, _ := readDataset(other); recorded == path.Dir(root) {
			return &problem{fmt.Sprintf("%s is a copy of %s, which has the disks in %s", d.config.Dir, other, root), "use the original, or move it away"}
		}
	}
	return nil
}
