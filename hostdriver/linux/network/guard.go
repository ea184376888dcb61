//go:build linux

package network

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The guard makes the network fail closed. An IPsec policy, which a firewall
// flush does not touch, blocks each packet from a sandbox's address unless it
// carries filteredMark, and only our ruleset sets that mark. While the daemon
// runs there is also a table, which judges by links and so needs no address to be true.
const (
	filteredMark = 0x20
	// passedMark is set by each rule that lets a packet from or to a sandbox through.
	passedMark = 0x40
	// guardPriority tells our policies from any others.
	guardPriority = 0xc0cc
)

// raiseGuardTable returns the socket that owns the table. The kernel lets no other flush or change it, and removes it with that socket.
func raiseGuardTable(r ruleset) (*channel, error) {
	owner, err := openChannel(0)
	if err != nil {
		return nil, err
	}
	passed := step(hasMarks(filteredMark|passedMark), accept())
	unjudged := rule("drop sandboxes' packets that the rules have not passed", r.fromSandbox(), drop())
	t := &transaction{table: r.table + "-guard"}
	t.deleteTable()
	t.addTable(ownedTable)
	t.addChains(
		filtering("input", unix.NF_INET_LOCAL_IN, filterPriority+1, passed, unjudged),
		filtering("forward", unix.NF_INET_FORWARD, filterPriority+1, passed, unjudged, step(hasMarks(passedMark), accept()),
			rule("drop packets to sandboxes that the rules have not passed", r.toSandbox(), drop())),
	)
	if err := owner.commit(t); err != nil {
		owner.close()
		return nil, err
	}
	return owner, nil
}

func ensureGuard(host *netlink.Handle, subnets []netip.Prefix) (changed bool, err error) {
	blocked := map[netip.Prefix]*netlink.XfrmMark{netip.PrefixFrom(netip.IPv6Unspecified(), 0): {Value: stampMark, Mask: math.MaxUint32}}
	for _, subnet := range subnets {
		blocked[subnet] = &netlink.XfrmMark{Mask: filteredMark}
	}
	for from, mark := range blocked {
		everywhere := netip.PrefixFrom(from.Addr(), 0).Masked()
		for _, direction := range []netlink.Dir{netlink.XFRM_DIR_IN, netlink.XFRM_DIR_FWD} {
			policy := &netlink.XfrmPolicy{
				Src: ipNet(from), Dst: ipNet(everywhere), Dir: direction, Priority: guardPriority, Action: netlink.XFRM_POLICY_BLOCK, Mark: mark,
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

// removeGuard keeps the policies of some subnets, and if there are any, those for stamped packets.
func removeGuard(host *netlink.Handle, except []netip.Prefix) error {
	policies, err := retryDump(func() ([]netlink.XfrmPolicy, error) { return host.XfrmPolicyList(netlink.FAMILY_ALL) })
	for _, policy := range policies {
		if policy.Priority != guardPriority || policy.Mark == nil {
			continue
		}
		kept := slices.ContainsFunc(except, func(subnet netip.Prefix) bool { return subnet.String() == policy.Src.String() })
		if policy.Mark.Mask == filteredMark && !kept || policy.Mark.Value == stampMark && len(except) == 0 {
			err = errors.Join(err, host.XfrmPolicyDel(&policy))
		}
	}
	return err
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func hostNet(address netip.Addr) *net.IPNet {
	return ipNet(only(address))
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
