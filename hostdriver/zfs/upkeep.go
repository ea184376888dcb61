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

	"coppice.dev/coppice/hostdriver"
)

// Maintain mounts what is not mounted, and keeps the reserve. While all is well it runs no tool.
func (d *Disks) Maintain(ctx context.Context) ([]string, error) {
	d.upkeep.Lock()
	defer d.upkeep.Unlock()
	repairs, err := d.restore(ctx)
	if err != nil {
		return repairs, err
	}
	d.mu.Lock()
	known := maps.Clone(d.known)
	d.mu.Unlock()
	problems := []error{d.keepReserve(ctx)}
	for id, state := range known {
		repair, err := d.maintainDisk(ctx, id, state)
		if repair != "" {
			repairs = append(repairs, repair)
		}
		problems = append(problems, err)
	}
	return repairs, errors.Join(problems...)
}

func (d *Disks) maintainDisk(ctx context.Context, id hostdriver.ID, state *disk) (repair string, err error) {
	if !state.TryLock() {
		return "", nil
	}
	defer state.Unlock()
	dataset, err := d.dataset(ctx, live, id)
	if err != nil || state.gone {
		return "", err
	}
	did, err := mount(ctx, dataset, d.path(live, id))
	if isMissing(err) {
		// Open tells its sandbox so.
		state.gone = true
		return "", nil
	} else if err != nil {
		return "", err
	}
	if did {
		d.config.Reached("mount clone")
		repair = fmt.Sprintf("mounted the disk of %s again", id)
	}
	return repair, d.tighten(ctx, dataset, id, state)
}

// ready does for its caller what the next Maintain would, if the shared datasets are not in place.
func (d *Disks) ready(ctx context.Context) error {
	if d.inPlace() {
		return nil
	}
	d.upkeep.Lock()
	defer d.upkeep.Unlock()
	_, err := d.restore(ctx)
	return err
}

func (d *Disks) inPlace() bool {
	return d.loaded.Load() && mounted(d.top) && mounted(filepath.Join(d.top, live)) && mounted(filepath.Join(d.top, quarantined))
}

// restore makes and mounts the shared datasets, and learns which disks there are.
func (d *Disks) restore(ctx context.Context) (repairs []string, err error) {
	if d.inPlace() {
		return nil, nil
	}
	first := !d.loaded.Load()
	root, err := d.establishRoot(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := getTree(ctx, root, diskProperties...)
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
	for _, dataset := range slices.Sorted(maps.Keys(tree)) {
		has, id := tree[dataset], hostdriver.ID(path.Base(dataset))
		switch {
		case !d.owns(dataset, has):
		case path.Dir(dataset) == root+"/"+live && first:
			d.remember(id, has.number("quota"), has.number("referenced")-has.number("used"))
		case path.Dir(dataset) == root+"/"+quarantined:
			// Only the operator reads these, so one that will not mount holds up no sandbox.
			_, _ = mount(ctx, dataset, d.path(quarantined, id))
		}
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
	has, err := get(ctx, root, installationProperty, "mountpoint")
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
			if err := plain(filesystem(root).SetProperty("mountpoint", d.top)); err != nil {
				return "", err
			}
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
		"mountpoint": mountpoint, "setuid": "on", "exec": "on", "readonly": "off", "atime": "off", "sharenfs": "off",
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
