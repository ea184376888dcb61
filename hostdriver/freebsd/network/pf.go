package network

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

const loadTries, loadPatience = 10, time.Minute

// pf runs pfctl. It changes nothing but Coppice's own anchors.
type pf struct {
	host kernel.Kernel
}

func (p pf) run(ctx context.Context, args ...string) (string, error) {
	out, err := p.host.Run(ctx, "", append([]string{"pfctl"}, args...)...)
	return out.Stdout, err
}

// loading lines up this process's loads. The kernel has one ticket for them all, whatever their anchors.
var loading sync.Mutex

// load replaces an anchor's rules in one transaction. The optimizer would merge rules, and their counters with them.
func (p pf) load(ctx context.Context, anchor, rules string) (err error) {
	loading.Lock()
	defer loading.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	// If pfctl were killed halfway, nobody would know which rules are in force.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadPatience)
	defer cancel()
	for try := range loadTries {
		// Another installation, or the owner, may have taken the ticket.
		time.Sleep(time.Duration(try) * rand.N(10*time.Millisecond))
		if _, err = p.host.Run(ctx, rules, "pfctl", "-o", "none", "-a", parentAnchor+"/"+anchor, "-f", "-"); !kernel.Said(err, "Device busy") {
			break
		}
	}
	// That is all that pfctl says when the kernel cannot make the anchor.
	if kernel.Said(err, "pfctl: pfctl_rules") {
		return fmt.Errorf("%w: pf has no room for another anchor; put `set limit anchors %d` at the top of /etc/pf.conf, %s", hostdriver.ErrFull, enoughAnchors, reload)
	}
	if kernel.Said(err, "cannot define table") {
		return fmt.Errorf("%w: pf has no room for the addresses of these rules (%w); put `set limit table-entries %d` at the top of /etc/pf.conf, %s",
			hostdriver.ErrFull, err, enoughTableEntries, reload)
	}
	return err
}

// remove empties an anchor, upon which the kernel drops it. One that cannot even be made is not there.
func (p pf) remove(ctx context.Context, anchor string) error {
	if err := p.load(ctx, anchor, ""); !errors.Is(err, hostdriver.ErrFull) {
		return err
	}
	return nil
}

// anchors returns the names beneath the parent anchor.
func (p pf) anchors(ctx context.Context) (map[string]bool, error) {
	out, err := p.run(ctx, "-a", parentAnchor, "-s", "Anchors")
	if kernel.Said(err, "not found") || kernel.Said(err, "does not exist") || kernel.Said(err, "DIOCGETRULESETS: No such file") {
		err = nil
	}
	names := map[string]bool{}
	for path := range strings.FieldsSeq(out) {
		names[strings.TrimPrefix(path, parentAnchor+"/")] = true
	}
	return names, err
}

// absent reports whether err means that pf is not even loaded, and so holds nothing to remove.
func absent(err error) bool {
	return errors.Is(err, errNoPF) || kernel.Said(err, "/dev/pf") || kernel.Said(err, "Failed to open netlink")
}
