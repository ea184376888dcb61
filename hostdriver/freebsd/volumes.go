package freebsd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/internal/jail"
)

// These end a mount's source, which the kernel keeps as it was spelt. So the mount table is the whole
// record, and no crash can leave it wrong. Its flags would not do: nullfs adds those of the source to its own.
const fuseMark, readOnlyMark = "/.", "/"

// volumeOf tells what Mount made from what Start did.
func volumeOf(m kernel.Mount, root string) (hostdriver.Mount, bool) {
	source, readOnly := strings.CutSuffix(m.From, readOnlyMark)
	source, fuse := strings.CutSuffix(source, fuseMark)
	volume := hostdriver.Mount{Source: source, FUSE: fuse, Path: strings.TrimPrefix(m.On, root), ReadOnly: readOnly}
	return volume, m.Type == "nullfs" && volume.Path != jail.GuestDir
}

// mountTable returns the instance's root and all that is mounted there.
func (i *instance) mountTable() (string, []kernel.Mount, error) {
	root, err := os.Readlink(i.runtime.rootLink(i.id))
	if err != nil {
		return "", nil, err
	}
	mounts, err := i.runtime.mountsAt(root)
	return root, mounts, err
}

func indexOfVolume(mounts []kernel.Mount, root string, wanted hostdriver.Mount) int {
	return slices.IndexFunc(mounts, func(m kernel.Mount) bool { volume, ok := volumeOf(m, root); return ok && volume == wanted })
}

// Mount names its mount point by a descriptor. The kernel would follow a link in a path,
// and this jail, or another that shares a volume with it, can plant one at any moment.
func (i *instance) Mount(_ context.Context, mount hostdriver.Mount) error {
	r := i.runtime
	root, before, err := i.mountTable()
	if err != nil || indexOfVolume(before, root, mount) >= 0 {
		return err
	}
	for _, m := range before {
		if volume, ok := volumeOf(m, root); ok && within(volume.Path, mount.Path) {
			return fmt.Errorf("%w: %s would hide the mount at %s; unmount that first", hostdriver.ErrMountPoint, mount.Path, volume.Path)
		}
	}
	point, err := openMountPoint(root, mount.Path)
	if err != nil {
		return err
	}
	defer func() { _ = point.Close() }()
	r.config.Reached("make mount point")
	source := mount.Source
	if mount.FUSE {
		source += fuseMark
	}
	// Devices work only in devfs. Over a shared socket, two jails could pass each other folders that lie outside their roots.
	options := kernel.Parameters{}.String("fstype", "nullfs").Flag("nosuid").Flag("nounixbypass")
	if mount.ReadOnly {
		source, options = source+readOnlyMark, options.Flag("ro")
	}
	i.mayHaveVolumes.Store(true)
	if err := r.mountOnOpen(i.id, point, options.String("target", source)); err != nil {
		// The kernel's error does not say which of the two folders it is about.
		if _, sourceErr := os.Stat(mount.Source); sourceErr == nil && (errors.Is(err, kernel.ENOENT) || errors.Is(err, kernel.ENAMETOOLONG)) {
			return fmt.Errorf("%w: %s was removed meanwhile, or its path is too long (%w)", hostdriver.ErrMountPoint, mount.Path, err)
		}
		return fmt.Errorf("mounting at %s: %w", mount.Path, err)
	}
	r.config.Reached("mount volume")
	after, err := r.mountsAt(root)
	if err != nil || indexOfVolume(after, root, mount) >= 0 {
		return err
	}
	for _, m := range after {
		if m.From == source && !slices.Contains(before, m) {
			err = errors.Join(err, r.unmount(m, kernel.UnmountForce))
		}
	}
	return errors.Join(fmt.Errorf("%w: %s was moved meanwhile", hostdriver.ErrMountPoint, mount.Path), err)
}

// Unmount also ends the mounts that were made inside this one. Files that are open in them fail from then on.
func (i *instance) Unmount(_ context.Context, mount hostdriver.Mount) error {
	root, mounts, err := i.mountTable()
	at := indexOfVolume(mounts, root, mount)
	if err != nil || at < 0 {
		return err
	}
	for _, m := range slices.Backward(mounts[at:]) {
		if !within(m.On, mounts[at].On) {
			continue
		}
		if err := i.runtime.unmount(m, kernel.UnmountForce); err != nil {
			return fmt.Errorf("unmounting %s: %w", mount.Path, err)
		}
		i.runtime.config.Reached("unmount volume")
	}
	return nil
}

func (i *instance) Mounts(context.Context) ([]hostdriver.Mount, error) {
	if !i.mayHaveVolumes.Load() {
		return nil, nil
	}
	root, mounts, err := i.mountTable()
	var volumes []hostdriver.Mount
	for _, m := range mounts {
		if volume, ok := volumeOf(m, root); ok {
			volumes = append(volumes, volume)
		}
	}
	i.mayHaveVolumes.Store(err != nil || len(volumes) > 0)
	return volumes, err
}
