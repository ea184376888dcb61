//go:build linux

package network

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/resolver"
)

// Checks looks at what the sandboxes' network needs, and changes nothing.
func Checks(config hostdriver.Config) []hostdriver.Check {
	chains, nftablesErr := new(nftables.Conn).ListChains()
	_, guardErr := retryDump(func() ([]netlink.XfrmPolicy, error) { return netlink.XfrmPolicyList(netlink.FAMILY_V4) })
	return []hostdriver.Check{
		hostdriver.NewCheck("nftables", nftablesErr, "modprobe nf_tables"),
		hostdriver.NewCheck("IPsec policies", guardErr, "modprobe xfrm_user"),
		hostdriver.NewCheck("other firewalls", checkDropPolicies(chains),
			"let the links through that firewall too: iptables -I FORWARD -i 'cp+' -j ACCEPT; iptables -I FORWARD -o 'cp+' -j ACCEPT; iptables -I INPUT -i 'cp+' -j ACCEPT").AsAdvice(),
		hostdriver.NewCheck("subnet", checkSubnet(config.Subnet4), "give serve a free one with --subnet").AsAdvice(),
		resolver.Check(),
	}
}

// checkDropPolicies finds Docker's and ufw's. A packet must pass every table, so ours cannot overrule them.
func checkDropPolicies(chains []*nftables.Chain) error {
	var dropping []string
	for _, chain := range chains {
		if chain.Hooknum != nil && (*chain.Hooknum == *nftables.ChainHookForward || *chain.Hooknum == *nftables.ChainHookInput) &&
			chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop {
			dropping = append(dropping, chain.Table.Name+"/"+chain.Name)
		}
	}
	if len(dropping) > 0 {
		return fmt.Errorf("these chains drop by default, which can cut off sandboxes' traffic and DNS: %s", strings.Join(dropping, ", "))
	}
	return nil
}

// checkSubnet passes over wider routes, such as a VPN's to all of 10/8, and over sandboxes' own.
func checkSubnet(subnet netip.Prefix) error {
	routes, err := retryDump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
	for _, route := range routes {
		to, parseErr := netip.ParsePrefix(route.Dst.String())
		if parseErr == nil && !to.IsSingleIP() && to.Bits() >= subnet.Bits() && subnet.Overlaps(to) {
			return fmt.Errorf("the host already routes %s, which is part of %s", to, subnet)
		}
	}
	return err
}
