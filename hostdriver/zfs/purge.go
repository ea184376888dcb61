package zfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Purge removes every disk, snapshot and volume, those in quarantine too. If the image folder lies in the installation's own, it
// removes the images that were built there. Linked images, and those in another's folder, stay.
func (d *Disks) Purge(ctx context.Context) error {
	d.upkeep.Lock()
	defer d.upkeep.Unlock()
	d.loaded.Store(false)
	d.loading.Lock()
	defer d.loading.Unlock()
	d.mu.Lock()
	d.index, d.indexed, d.released = newIndex(), false, nil
	d.mu.Unlock()
	if err := d.purgeDisks(ctx); err != nil {
		return err
	}
	if !strings.HasPrefix(d.config.ImageDir, d.config.Dir+string(filepath.Separator)) {
		return nil
	}
	return d.images.purge(ctx)
}

func (d *Disks) purgeDisks(ctx context.Context) error {
	recorded, err := readDataset(d.config.Dir)
	if err != nil {
		return err
	}
	root, err := d.root(ctx)
	var tree map[string]properties
	if err == nil {
		tree, err = getTree(ctx, root, installationProperty, instanceProperty, "mountpoint", "origin")
	}
	switch {
	case err != nil && recorded == "":
		// It never made a dataset, and may be on a host that has no pool.
		return nil
	case isMissing(err):
		return requirePool(ctx, root)
	case err != nil:
		return err
	}
	if err := d.checkRoot(root, tree[root]); err != nil {
		return err
	}
	for dataset, has := range tree {
		if dataset != root && dataset != root+"/"+live && dataset != root+"/"+quarantined && !d.owns(dataset, has) {
			return errForeign(dataset)
		}
	}
	for _, fork := range forksFirst(tree) {
		if err := destroy(ctx, fork); err != nil {
			return fmt.Errorf("deleting %s: %w", fork, err)
		}
		d.config.Reached("purge fork")
	}
	if err := destroy(ctx, root); err != nil {
		return fmt.Errorf("deleting %s: %w", root, err)
	}
	d.config.Reached("destroy installation dataset")
	if err := os.Remove(d.top); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// forksFirst lists the clones of the tree's own snapshots, each before its origin. Left
// to itself, ZFS trips over a destroyed snapshot that vanishes with its last clone.
func forksFirst(tree map[string]properties) []string {
	depths := map[string]int{}
	for name := range tree {
		for above := holderOf(tree[name]["origin"]); tree[above] != nil; above = holderOf(tree[above]["origin"]) {
			depths[name]++
		}
	}
	return slices.SortedFunc(maps.Keys(depths), func(a, b string) int { return depths[b] - depths[a] })
}

// purge removes the images that were built in the folder, and then their dataset.
func (i *Images) purge(ctx context.Context) error {
	shelf, err := readShelf(i.config.ImageDir)
	if err != nil || shelf == "" {
		return err
	}
	lock, err := i.lock(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := requirePool(ctx, shelf); err != nil {
		return err
	}
	records, err := readRecords(i.config.ImageDir)
	for _, record := range records {
		err = errors.Join(err, i.Remove(ctx, record.Digest))
	}
	if err := errors.Join(err, i.clear(ctx, shelf)); err != nil {
		return err
	}
	tree, err := getTree(ctx, shelf, buildProperty)
	if err != nil && !isMissing(err) {
		return err
	}
	for dataset, has := range tree {
		if dataset != shelf && has[buildProperty] != path.Base(dataset) {
			return errForeign(dataset)
		}
	}
	if err := destroy(ctx, shelf); err != nil {
		return err
	}
	i.config.Reached("destroy image dataset")
	if err := os.Remove(filepath.Join(i.config.ImageDir, datasetFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func errForeign(dataset string) error {
	return fmt.Errorf("%s was not made by Coppice: move it away with `zfs rename`, or destroy it", dataset)
}
