package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// pf runs pfctl. It changes nothing but Coppice's own anchors and states.
type pf struct {
	host kernel.Kernel
}

func (p pf) run(ctx context.Context, args ...string) (string, error) {
	out, err := p.host.Run(ctx, "", append([]string{"pfctl"}, args...)...)
	return out.Stdout, err
}

// load replaces an anchor's rules in one transaction. The optimizer would merge rules, and their counters with them.
func (p pf) load(ctx context.Context, anchor, rules string) error {
	_, err := p.host.Run(ctx, rules, "pfctl", "-o", "none", "-a", parentAnchor+"/"+anchor, "-f", "-")
	return err
}

// remove empties an anchor, upon which the kernel drops it. It works whether or not there is one.
func (p pf) remove(ctx context.Context, anchor string) error {
	return p.load(ctx, anchor, "")
}

// anchors returns the names beneath the parent anchor.
func (p pf) anchors(ctx context.Context) (map[string]bool, error) {
	out, err := p.run(ctx, "-a", parentAnchor, "-s", "Anchors")
	if kernel.Said(err, "not found") || kernel.Said(err, "does not exist") {
		err = nil
	}
	names := map[string]bool{}
	for path := range strings.FieldsSeq(out) {
		names[strings.TrimPrefix(path, parentAnchor+"/")] = true
	}
	return names, err
}

// killAddress ends the states from and to an address, and those in which NAT hides it.
func (p pf) killAddress(ctx context.Context, address netip.Addr) error {
	everywhere := netip.PrefixFrom(address, 0).Masked().String()
	for _, args := range [][]string{{"-k", address.String()}, {"-k", everywhere, "-k", address.String()}, {"-k", "nat", "-k", address.String()}} {
		if _, err := p.run(ctx, args...); err != nil {
			return fmt.Errorf("ending the connections of %s: %w", address, err)
		}
	}
	return nil
}

func (p pf) killLabels(ctx context.Context, labels ...string) (err error) {
	for _, label := range labels {
		_, problem := p.run(ctx, "-k", "label", "-k", label)
		err = errors.Join(err, problem)
	}
	return err
}

// absent reports whether err means that pf is not even loaded, and so holds nothing to remove.
func absent(err error) bool {
	return kernel.Said(err, "/dev/pf") || kernel.Said(err, "Failed to open netlink")
}
