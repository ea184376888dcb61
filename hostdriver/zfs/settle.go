package zfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Each change to a line is one command that ZFS does whole: a clone, a snapshot, a mark or a destruction.
// All that must follow is worked out from what ZFS then says, so a crash is finished by the same code.

// step is one thing that a line still needs.
type step struct {
	name string
	// subject tells a step's repeats apart.
	subject string
	// tidying only returns space, so the disk can be used without it.
	tidying bool
	run     func(context.Context) error
}

func (d *Disks) nextStep(members []dataset) *step {
	for _, member := range members {
		switch {
		case member.state() == "" && replaced(member, members):
			return &step{"retire replaced clone", member.name, false, func(context.Context) error { return set(member.name, stateProperty, retiredState) }}
		case member.state() == retiredState && member.has["mountpoint"] != "none" && (len(members) > 1 || member.hasOwnSnapshots()):
			return d.moveStep("unmount retired clone", member, "none")
		case member.state() == quarantinedState && member.has["mountpoint"] != d.path(quarantined, member.folder()):
			return d.moveStep("mount in quarantine", member, d.path(quarantined, member.folder()))
		}
	}
	if current, ok := inUse(members); ok {
		if next := d.placingStep(current, members); next != nil {
			return next
		}
	}
	for _, member := range members {
		if next := d.tidyingStep(member); next != nil {
			return next
		}
	}
	return nil
}

// placingStep gives a restored disk its history, its quota and, last, its folder.
func (d *Disks) placingStep(current dataset, members []dataset) *step {
	origin, folder := current.has["origin"], d.path(live, current.folder())
	wanted := current.has.number(quotaProperty)
	switch allowed := max(wanted-heldEarlier(members), 1); {
	case slices.ContainsFunc(members, func(member dataset) bool { return member.name == holderOf(origin) }):
		// As a clone it could never free what it started with, even once the snapshot was destroyed.
		return &step{"promote clone", origin, false, func(ctx context.Context) error {
			return whileBusy(ctx, func(bool) error {
				_, err := run(ctx, "zfs", "promote", current.name)
				return err
			})
		}}
	case wanted > 0 && current.has.number("quota") < allowed:
		return &step{"share quota", fmt.Sprint(allowed), false, func(ctx context.Context) error {
			_, err := limit(ctx, current.name, allowed)
			return err
		}}
	case current.has["mountpoint"] != folder:
		return d.moveStep("place clone", current, folder)
	}
	return nil
}

// tidyingStep frees what a retired dataset holds beyond its snapshots.
func (d *Disks) tidyingStep(member dataset) *step {
	switch newest := member.newest(); {
	case member.state() != retiredState:
	case !member.hasOwnSnapshots():
		return &step{"destroy retired clone", member.name, true, func(ctx context.Context) error { return d.remove(ctx, member) }}
	case member.has[trimmedProperty] != shortName(newest):
		return &step{"mark trimmed clone", newest, true, func(ctx context.Context) error {
			if err := rollBack(ctx, newest); err != nil {
				return err
			}
			d.config.Reached("trim retired clone")
			return set(member.name, trimmedProperty, shortName(newest))
		}}
	}
	return nil
}

func (d *Disks) moveStep(name string, member dataset, to string) *step {
	return &step{name, member.name, false, func(ctx context.Context) error {
		err := whileBusy(ctx, func(force bool) error {
			if force {
				// If it fails, so does the change.
				_, _ = run(ctx, "zfs", "unmount", "-f", member.name)
			}
			return set(member.name, "mountpoint", to)
		})
		if err == nil {
			d.removeFolder(member)
		}
		return err
	}}
}

// remove destroys a member. If it was the last clone of a destroyed snapshot, ZFS takes that too, and its line is tidied next.
func (d *Disks) remove(ctx context.Context, member dataset) error {
	err := destroy(ctx, member.name)
	d.mu.Lock()
	if holder := d.pinned[shortName(member.has["origin"])]; holder != nil {
		d.released = append(d.released, holder)
	}
	d.mu.Unlock()
	if err == nil {
		d.removeFolder(member)
	}
	return err
}

// removeFolder takes a mount point that ZFS has left. One that stays is empty and harmless.
func (d *Disks) removeFolder(member dataset) {
	if folder := member.has["mountpoint"]; folder == d.path(live, member.folder()) || folder == d.path(lent, member.folder()) {
		_ = os.Remove(folder)
	}
}

// settle finishes a line's changes, and returns its members. The caller holds it alone. Maintain takes up what fails.
func (d *Disks) settle(ctx context.Context, l *line, tidy bool) ([]dataset, error) {
	l.unsettled.Store(true)
	taken := map[[2]string]bool{}
	for {
		members, err := d.refresh(ctx, l)
		if err != nil {
			return nil, err
		}
		next := d.nextStep(members)
		if next == nil || next.tidying && !tidy {
			l.unsettled.Store(next != nil)
			return members, nil
		}
		key := [2]string{next.name, next.subject}
		if taken[key] {
			return nil, fmt.Errorf("%q had no effect on %s: see `zpool status`", next.name, members[0].name)
		}
		taken[key] = true
		if err := next.run(ctx); err != nil {
			return nil, fmt.Errorf("%s (%s): %w", describe(members[0].folder()), next.name, orFull(err))
		}
		d.config.Reached(next.name)
	}
}

// change runs work with a line to itself, and then returns the space that its removals have released in other lines.
func (d *Disks) change(ctx context.Context, l *line, work func() error) error {
	err := holding(l, work)
	for {
		d.mu.Lock()
		released := d.released
		d.released = nil
		d.mu.Unlock()
		if len(released) == 0 {
			return err
		}
		for _, other := range released {
			// It stays unsettled if this fails, and Maintain reports that.
			_ = holding(other, func() error { return d.tidy(ctx, other) })
		}
	}
}

func holding(l *line, work func() error) error {
	l.Lock()
	defer l.Unlock()
	return work()
}

func (d *Disks) tidy(ctx context.Context, l *line) error {
	_, err := d.settle(ctx, l, true)
	return err
}

// finish tidies after a command, even one that failed: ZFS may have done it all the same.
func (d *Disks) finish(ctx context.Context, l *line, err error, step string) error {
	if err == nil {
		d.config.Reached(step)
	}
	return errors.Join(err, d.tidy(context.WithoutCancel(ctx), l))
}
