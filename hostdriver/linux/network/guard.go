//go:build linux

package network

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The guard makes the network fail closed. An IPsec policy, which a firewall
// flush does not touch, blocks each packet from a sandbox's address unless it
// carries filteredMark, and only our ruleset sets that mark.
const (
	filteredMark = 0x20
	// guardPriority tells our policies from any others.
	guardPriority = 0xc0cc
)

func ensureGuard(host *netlink.Handle, subnets []netip.Prefix) (changed bool, err error) {
	for _, subnet := range subnets {
		everywhere := netip.PrefixFrom(subnet.Addr(), 0).Masked()
		for _, direction := range []netlink.Dir{netlink.XFRM_DIR_IN, netlink.XFRM_DIR_FWD} {
			policy := &netlink.XfrmPolicy{
				Src: ipNet(subnet), Dst: ipNet(everywhere), Dir: direction, Priority: guardPriority,
				Action: netlink.XFRM_POLICY_BLOCK, Mark: &netlink.XfrmMark{Mask: filteredMark},
			}
			if _, err := host.XfrmPolicyGet(policy); err == nil {
				continue
			}
			switch err := host.XfrmPolicyAdd(policy); {
			case err == nil:
				changed = true
			case !errors.Is(err, unix.EEXIST):
				return changed, err
			}
		}
	}
	return changed, nil
}

func removeGuard(host *netlink.Handle, except []netip.Prefix) error {
	policies, err := retryDump(func() ([]netlink.XfrmPolicy, error) { return host.XfrmPolicyList(netlink.FAMILY_ALL) })
	for _, policy := range policies {
		kept := slices.ContainsFunc(except, func(subnet netip.Prefix) bool { return subnet.String() == policy.Src.String() })
		if !kept && policy.Priority == guardPriority && policy.Mark != nil && policy.Mark.Mask == filteredMark {
			err = errors.Join(err, host.XfrmPolicyDel(&policy))
		}
	}
	return err
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func hostNet(address netip.Addr) *net.IPNet {
	return ipNet(netip.PrefixFrom(address, address.BitLen()))
}
