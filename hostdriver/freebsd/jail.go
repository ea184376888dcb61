package freebsd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/internal/jail"
)

const (
	// own is JAIL_SYS_NEW: the jail gets a subsystem of its own.
	own = 1
	// strictestSecurelevel also fixes file flags and any firewall inside.
	strictestSecurelevel = 3
	maxNameBytes         = 256
)

// name is an instance's jail and the subject of its rctl rules. It has no dot, which
// would make a child jail, and no colon or comma, at which rctl splits.
func (r *runtime) name(id hostdriver.ID) string {
	return r.namePrefix() + string(id)
}

func (r *runtime) namePrefix() string {
	return "coppice_" + string(r.config.Installation) + "_"
}

// jailParameters grants no allow.* beyond the kernel's defaults, and takes back the right to rename the host.
func jailParameters(name, root string) kernel.Parameters {
	return kernel.Parameters{}.
		String("name", name).
		String("path", root).
		String("host.hostname", jail.Hostname).
		Int("vnet", own).
		Int("sysvmsg", own).Int("sysvsem", own).Int("sysvshm", own).
		Int("securelevel", strictestSecurelevel).
		Int("devfs_ruleset", devfsRuleset).
		Int("children.max", 0).
		Flag("allow.noset_hostname").
		// The jail must exist before its first process does.
		Flag("persist")
}

func (r *runtime) createJail(id hostdriver.ID, root string) (jid int, err error) {
	err = jailParameters(r.name(id), root).Call(func(iovecs [][]byte) (err error) {
		jid, err = r.host.JailSet(iovecs, kernel.JailCreate)
		return err
	})
	if errors.Is(err, kernel.EAGAIN) || errors.Is(err, kernel.ENOMEM) {
		return 0, fmt.Errorf("%w: the kernel has no jail to spare (%w); delete some sandboxes", hostdriver.ErrFull, err)
	}
	if err != nil {
		return 0, fmt.Errorf("making a jail: %w", err)
	}
	return jid, nil
}

func (r *runtime) getJail(parameters kernel.Parameters) (jid int, err error) {
	err = parameters.Call(func(iovecs [][]byte) (err error) {
		jid, err = r.host.JailGet(iovecs, 0)
		return err
	})
	if errors.Is(err, kernel.ENOENT) {
		return 0, hostdriver.ErrNotFound
	}
	return jid, err
}

// findJail does not see a dying jail, whose name is already free.
func (r *runtime) findJail(id hostdriver.ID) (int, error) {
	return r.getJail(kernel.Parameters{}.String("name", r.name(id)))
}

// removeJail has the kernel kill the jail's processes. It lingers as dying until nothing refers to it.
func (r *runtime) removeJail(ctx context.Context, id hostdriver.ID) error {
	jid, err := r.findJail(id)
	if errors.Is(err, hostdriver.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	// Its end would return to the host under any name that root inside gave it. pf knows interfaces
	// by name, so one that is named as the uplink would take the uplink's place.
	if err := r.removeLink(ctx, id); err != nil {
		return err
	}
	// A throttled process sleeps through SIGKILL.
	if err := r.releaseBrake(id); err != nil {
		return err
	}
	// EINVAL means that it has gone meanwhile.
	if err := r.host.JailRemove(jid); err != nil && !errors.Is(err, kernel.EINVAL) {
		return fmt.Errorf("removing the jail of %s: %w", id, err)
	}
	r.config.Reached("remove jail")
	return nil
}

func (r *runtime) listJails() ([]hostdriver.ID, error) {
	var ids []hostdriver.ID
	for last := 0; ; {
		name := make([]byte, maxNameBytes)
		jid, err := r.getJail(kernel.Parameters{}.Int("lastjid", int32(last)).Buffer("name", name))
		if errors.Is(err, hostdriver.ErrNotFound) {
			return ids, nil
		}
		if err != nil {
			return nil, fmt.Errorf("listing jails: %w", err)
		}
		last, ids = jid, r.appendNamed(ids, kernel.GoString(name))
	}
}

// appendNamed adds the instance that a jail or login class belongs to, if it is this installation's.
func (r *runtime) appendNamed(ids []hostdriver.ID, name string) []hostdriver.ID {
	if rest, ours := strings.CutPrefix(name, r.namePrefix()); ours {
		text, _, _ := strings.Cut(rest, "_")
		if id, ok := hostdriver.ParseID(text); ok {
			return append(ids, id)
		}
	}
	return ids
}
