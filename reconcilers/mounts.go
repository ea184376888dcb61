package reconcilers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
)

// mountState is one instance's mounts. The sandbox's work lock guards it.
type mountState struct {
	placed []placement
	// seen is set once placed says what an adopted instance has.
	seen bool
	// whole is set once the instance has had every volume at one time.
	whole bool
	// refused is set while something in the instance is in a mount's way.
	refused bool
}

// placement is a mount, with the Volume's name and the path as the spec has them.
type placement struct {
	hostdriver.Mount
	name, written string
	// volume is nil if an earlier daemon made the mount.
	volume *volume
	// standIn means that the mount only keeps the place of a volume that cannot be had.
	standIn bool
}

// complete is whether the instance has had all its volumes since it started. It needs the work lock.
func (m *mountState) complete() bool { return m.whole }

// mounted needs the work lock.
func (m *mountState) mounted() (mounts []v1.VolumeMount) {
	for _, p := range m.placed {
		if !p.standIn {
			mounts = append(mounts, v1.VolumeMount{Name: p.name, Path: p.written, ReadOnly: p.ReadOnly})
		}
	}
	return mounts
}

// earlier returns how a mount of the spec was last in place.
func (m *mountState) earlier(asked v1.VolumeMount) (placement, bool) {
	i := slices.IndexFunc(m.placed, func(p placement) bool { return p.name == asked.Name && p.Path == path.Clean(asked.Path) })
	if i < 0 {
		return placement{}, false
	}
	return m.placed[i], true
}

// adopt takes the names of an earlier daemon's mounts from status. One that has been lost since gets no source.
func (m *mountState) adopt(status v1.SandboxStatus, present []hostdriver.Mount) {
	m.whole = status.Pause != nil || meta.IsStatusConditionTrue(status.Conditions, v1.ConditionReady)
	for _, reported := range status.Volumes {
		p := placement{Mount: hostdriver.Mount{Path: path.Clean(reported.Path)}, name: reported.Name, written: reported.Path}
		if i := slices.IndexFunc(present, func(mount hostdriver.Mount) bool { return mount.Path == p.Path }); i >= 0 {
			p.Mount = present[i]
		}
		m.placed = append(m.placed, p)
	}
}

// convergeMounts is part of a hand-over and of each pass, also over a frozen instance. One mount's failure does not hold up the others.
func (h *Host) convergeMounts(ctx context.Context, s *sandbox, running *instance, object *v1.Sandbox) (err error) {
	m := &running.mounts
	unseen := running.adopted && !m.seen
	if len(object.Spec.Volumes) == 0 && len(m.placed) == 0 && !unseen {
		m.whole, m.refused = true, false
		return nil
	}
	present, err := running.Mounts(ctx)
	if err != nil {
		return fmt.Errorf("listing its mounts: %w", err)
	}
	if m.seen = true; unseen {
		m.adopt(object.Status, present)
	}
	wanted, problems := h.wantedMounts(ctx, running, object, present)
	if replacesAny(wanted, present) {
		thaw := h.holdStill(ctx, running)
		defer func() { err = cmp.Or(thaw(), err) }()
	}
	for _, mount := range present {
		if slices.ContainsFunc(wanted, func(p placement) bool { return p.Mount == mount }) {
			continue
		}
		if err := running.Unmount(ctx, mount); err != nil {
			m.seen = !unseen
			return fmt.Errorf("unmounting %s: %w", mount.Path, err)
		}
		h.reached("unmount volume")
	}
	var placed []placement
	m.refused = false
	for _, p := range wanted {
		if !slices.Contains(present, p.Mount) {
			if err := h.mount(ctx, s, running, p, present); err != nil {
				problems = append(problems, err)
				continue
			}
		}
		placed = append(placed, p)
	}
	m.placed, m.whole = placed, m.whole || len(problems) == 0
	h.holdOnly(running, placed)
	return mergeFailures(problems)
}

func (h *Host) wantedMounts(ctx context.Context, running *instance, object *v1.Sandbox, present []hostdriver.Mount) (wanted []placement, problems []error) {
	for _, asked := range object.Spec.Volumes {
		earlier, was := running.mounts.earlier(asked)
		p, err := h.place(ctx, object, asked, running, was || !running.mounts.whole)
		if err == nil {
			wanted = append(wanted, p)
			continue
		}
		problems = append(problems, err)
		// Even a dead mount is better than none, where writes would go to the sandbox's own disk unnoticed.
		if was && slices.Contains(present, earlier.Mount) && (earlier.ReadOnly || !asked.ReadOnly) {
			wanted = append(wanted, earlier)
		} else if standIn := h.standInFor(asked); was || !running.mounts.whole || slices.Contains(present, standIn.Mount) {
			if err := makeStandIn(standIn); err != nil {
				problems = append(problems, err)
				continue
			}
			wanted = append(wanted, standIn)
		}
	}
	return wanted, problems
}

func (h *Host) mount(ctx context.Context, s *sandbox, running *instance, p placement, present []hostdriver.Mount) error {
	err := running.Mount(ctx, p.Mount)
	if errors.Is(err, hostdriver.ErrMountPoint) {
		running.mounts.refused = true
		return stalled(v1.ReasonMountRefused, "volume %q cannot go at %s (%v): remove what is in the way, or choose another path", p.name, p.Path, err)
	}
	if err != nil {
		return fmt.Errorf("mounting volume %q at %s: %w", p.name, p.Path, err)
	}
	h.reached("mount volume")
	if earlier, was := running.mounts.earlier(v1.VolumeMount{Name: p.name, Path: p.Path}); was && !earlier.standIn && !p.standIn &&
		(!slices.Contains(present, earlier.Mount) || p.FUSE && earlier.Source != p.Source) {
		h.metrics.repairs.Inc()
		h.notify(s, NoticeRepaired, fmt.Sprintf("its mount of volume %q at %s had ended, and was made again", p.name, p.Path))
	}
	return nil
}

// mergeFailures has status name every mount that fails. A fault goes first, so that it is retried.
func mergeFailures(problems []error) error {
	var merged *Failure
	for _, problem := range problems {
		failure, expected := errors.AsType[*Failure](problem)
		switch {
		case !expected:
			return problem
		case merged == nil:
			merged = new(*failure)
		case failure.Stalled && !merged.Stalled:
			merged.Reason, merged.Stalled = failure.Reason, true
			fallthrough
		default:
			merged.Message += "; " + failure.Message
		}
	}
	if merged == nil {
		return nil
	}
	return merged
}

// auditMounts is called every audit interval for each instance, without the work lock.
func (h *Host) auditMounts(ctx context.Context, s *sandbox, running *instance) {
	if !s.work.TryLock() {
		return
	}
	defer s.work.Unlock()
	m := &running.mounts
	if s.running != running || len(m.placed) == 0 && !m.refused {
		return
	}
	present, err := running.Mounts(ctx)
	if err == nil && (m.refused || slices.ContainsFunc(m.placed, func(p placement) bool { return !slices.Contains(present, p.Mount) })) {
		h.wake(s)
	}
}
