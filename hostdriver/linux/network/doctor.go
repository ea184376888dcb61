//go:build linux

package network

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/osthread"
	"coppice.dev/coppice/hostdriver/resolver"
)

// Checks looks at what the sandboxes' network needs, and changes nothing.
func Checks(config hostdriver.Config) []hostdriver.Check {
	_, nftablesErr := new(nftables.Conn).ListTables()
	_, guardErr := retryDump(func() ([]netlink.XfrmPolicy, error) { return netlink.XfrmPolicyList(netlink.FAMILY_V4) })
	fix, conflict := findConflicts()
	return []hostdriver.Check{
		hostdriver.NewCheck("nftables", nftablesErr, "modprobe nf_tables"),
		hostdriver.NewCheck("IPsec policies", guardErr, "modprobe xfrm_user"),
		hostdriver.NewCheck("other firewalls", conflict, fix).AsAdvice(),
		hostdriver.NewCheck("bandwidth limits", tryOnALink(func(handle *netlink.Handle, link netlink.Link) error { return limit(handle, link, leastRate) }), "modprobe sch_tbf").AsAdvice(),
		hostdriver.NewCheck("IPv6 guard", checkStamp(), "modprobe -a sch_ingress cls_bpf").AsAdvice(),
		hostdriver.NewCheck("connection limits", checkPhrase(hasMoreConnections(1), "one sandbox can fill the host's table of connections"), "modprobe nft_connlimit").AsAdvice(),
		hostdriver.NewCheck("socket matches", checkPhrase(socketIsOrdinary(), "sandboxes can reach a program that takes a stopped daemon's port"), "modprobe nft_socket").AsAdvice(),
		hostdriver.NewCheck("subnet", checkSubnet(config.Subnet4), "give serve a free one with --subnet").AsAdvice(),
		resolver.Check(),
	}
}

func checkStamp() error {
	if err := tryOnALink(func(handle *netlink.Handle, link netlink.Link) error { return stamp(handle, link.Attrs().Index) }); err != nil {
		return fmt.Errorf("%w, so a flush while no daemon runs lets IPv6 with a forged or link-local source through", err)
	}
	return nil
}

// tryOnALink uses a network namespace that ends with the thread.
func tryOnALink(try func(*netlink.Handle, netlink.Link) error) error {
	return osthread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return try(&netlink.Handle{}, &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}})
	})
}

func checkPhrase(tried phrase, otherwise string) error {
	kernel, err := openChannel(0)
	if err == nil {
		defer kernel.close()
		err = probe(kernel, tried)
	}
	if err != nil {
		return fmt.Errorf("%w, so %s", err, otherwise)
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
