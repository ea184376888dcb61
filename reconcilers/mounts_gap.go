package reconcilers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
)

// A write at a bare mount point goes to the sandbox's own disk, where the next mount hides it. These keep the point covered.

const (
	// standInFolder is in the host's, and stays empty.
	standInFolder = "absent-volume"
	stillPatience = 5 * time.Second
)

// standInFor is an empty, read-only folder in a volume's place. Like a bucket, it needs no owners mapped.
func (h *Host) standInFor(asked v1.VolumeMount) placement {
	return placement{name: asked.Name, written: asked.Path, standIn: true, Mount: hostdriver.Mount{
		Source: filepath.Join(h.options.Dir, standInFolder), FUSE: true, Path: path.Clean(asked.Path), ReadOnly: true,
	}}
}

func makeStandIn(p placement) error {
	return errors.Join(os.MkdirAll(p.Source, 0o555), os.Chmod(p.Source, 0o555))
}

// replacesAny is whether a mount must go before another can take its path.
func replacesAny(wanted []placement, present []hostdriver.Mount) bool {
	return slices.ContainsFunc(wanted, func(p placement) bool {
		return slices.ContainsFunc(present, func(mount hostdriver.Mount) bool { return mount.Path == p.Path && mount != p.Mount })
	})
}

// holdStill freezes a running instance until thaw is called, or after a crash until its adoption.
// One that will not freeze runs on, since its mounts must change all the same. It needs the work lock.
func (h *Host) holdStill(ctx context.Context, running *instance) (thaw func() error) {
	patience, cancel := context.WithTimeout(ctx, stillPatience)
	defer cancel()
	if running.motion != moving || running.Freeze(patience) != nil {
		return func() error { return nil }
	}
	h.reached("hold for remount")
	return func() error {
		err := running.Thaw(context.WithoutCancel(ctx))
		if err == nil {
			return nil
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		running.motion = motionUnknown
		return fmt.Errorf("cannot thaw its processes: %w", err)
	}
}
