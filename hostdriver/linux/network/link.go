//go:build linux

package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/osthread"
)

// Link groups. Only a link in openGroup may start connections.
const (
	openGroup   = 0xc0c1
	sealedGroup = 0xc0c0
)

const insideName = "eth0"

// gateway6 is the host's end of each link. The subnet's own gateway address would only serve DNS, which IPv4 does.
var gateway6 = netip.MustParseAddr("fe80::1")

// linkName fits both ids into an interface name's 15 bytes.
func (n *Network) linkName(id hostdriver.ID) string {
	return hostdriver.LinkPrefix + string(n.config.Installation[:5]) + string(id)
}

func groupFor(policy hostdriver.Policy) uint32 {
	if policy.DenyAll {
		return sealedGroup
	}
	return openGroup
}

func (n *Network) addresses(slot hostdriver.Slot, ipv6 bool) []netip.Addr {
	addresses := []netip.Addr{slot.Address(n.config.Subnet4)}
	if ipv6 {
		addresses = append(addresses, slot.Address(n.config.Subnet6))
	}
	return addresses
}

func (n *Network) gateway(address netip.Addr) netip.Addr {
	if address.Is4() {
		return n.Nameserver()
	}
	return gateway6
}

// Attach adds the route to the IPv4 address last, so that it stands for a finished link.
func (n *Network) Attach(_ context.Context, link hostdriver.Link) ([]netip.Addr, error) {
	uplinks := n.uplinks.Load()
	if uplinks == nil {
		return nil, errors.New("the network has not been set up")
	}
	inside, err := netns.GetFromPid(int(link.Stack))
	if err != nil {
		return nil, fmt.Errorf("opening the sandbox's network namespace: %w", err)
	}
	defer func() { _ = inside.Close() }()

	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.Group, attributes.MTU = n.linkName(link.ID), groupFor(link.Policy), uplinks.mtu
	attributes.NumTxQueues, attributes.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attributes)
	veth.PeerName, veth.PeerNamespace = insideName, netlink.NsFd(inside)
	if err := n.host.LinkAdd(veth); err != nil {
		return nil, fmt.Errorf("adding a veth pair: %w", err)
	}
	n.config.Reached("create link")

	addresses := n.addresses(link.Slot, uplinks.ipv6)
	if err := n.configureOutside(veth, addresses, uplinks.ipv6); err != nil {
		return nil, fmt.Errorf("configuring %s: %w", veth.Name, err)
	}
	if err := n.configureInside(inside, addresses); err != nil {
		return nil, fmt.Errorf("configuring the sandbox's link: %w", err)
	}
	for i := len(addresses) - 1; i >= 0; i-- {
		if err := n.host.RouteReplace(&netlink.Route{LinkIndex: veth.Index, Dst: hostNet(addresses[i]), Scope: netlink.SCOPE_LINK}); err != nil {
			return nil, fmt.Errorf("routing %s: %w", addresses[i], err)
		}
	}
	return addresses, nil
}

func (n *Network) configureOutside(veth *netlink.Veth, addresses []netip.Addr, ipv6 bool) error {
	name := "/disable_ipv6"
	if ipv6 {
		name = "/addr_gen_mode"
	}
	// Either setting spares the kernel the work of autoconfiguration.
	if err := set(conf6+veth.Name+name, "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return raise(n.host, veth, addresses, func(address netip.Addr) *net.IPNet {
		if address.Is6() {
			return ipNet(netip.PrefixFrom(gateway6, 64))
		}
		return hostNet(n.Nameserver())
	})
}

func (n *Network) configureInside(namespace netns.NsHandle, addresses []netip.Addr) error {
	return osthread.Disposable(func() error {
		if err := netns.Set(namespace); err != nil {
			return err
		}
		inside, err := netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		defer inside.Close()
		link, err := inside.LinkByName(insideName)
		if err != nil {
			return err
		}
		if err := raise(inside, link, addresses, hostNet); err != nil {
			return err
		}
		for _, address := range addresses {
			route := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: n.gateway(address).AsSlice(), Flags: int(netlink.FLAG_ONLINK)}
			if err := inside.RouteAdd(route); err != nil {
				return err
			}
		}
		return nil
	})
}

// raise brings one end up, with its own address for each of the sandbox's.
func raise(handle *netlink.Handle, link netlink.Link, addresses []netip.Addr, own func(netip.Addr) *net.IPNet) error {
	if err := handle.LinkSetUp(link); err != nil {
		return err
	}
	for _, address := range addresses {
		if err := handle.AddrAdd(link, &netlink.Addr{IPNet: own(address), Flags: unix.IFA_F_NODAD}); err != nil {
			return err
		}
	}
	return nil
}

// find returns the host's end, or ErrNotFound.
func (n *Network) find(id hostdriver.ID) (netlink.Link, error) {
	link, err := n.lookups.LinkByName(n.linkName(id))
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, fmt.Errorf("the link of %s: %w", id, hostdriver.ErrNotFound)
	}
	return link, err
}

// Addresses returns those that the host routes to the link.
func (n *Network) Addresses(_ context.Context, link hostdriver.Link) ([]netip.Addr, error) {
	outside, err := n.find(link.ID)
	if err != nil {
		return nil, err
	}
	var routed []netip.Addr
	for _, address := range n.addresses(link.Slot, true) {
		// A link that is down has no routes.
		routes, err := n.lookups.RouteGet(address.AsSlice())
		if err != nil || len(routes) == 0 || routes[0].LinkIndex != outside.Attrs().Index {
			break
		}
		routed = append(routed, address)
	}
	if len(routed) == 0 {
		return nil, fmt.Errorf("the route to %s: %w", link.ID, hostdriver.ErrNotFound)
	}
	return routed, nil
}

// SetPolicy moves the link to another group, which the rules test on every packet.
func (n *Network) SetPolicy(_ context.Context, link hostdriver.Link) error {
	outside, err := n.find(link.ID)
	if err != nil || outside.Attrs().Group == groupFor(link.Policy) {
		return err
	}
	return n.host.LinkSetGroup(outside, int(groupFor(link.Policy)))
}

// Detach removes the link, and the tracked connections that would let
// strangers' replies through to the address's next owner.
func (n *Network) Detach(_ context.Context, id hostdriver.ID) error {
	outside, err := n.find(id)
	if err == nil {
		err = n.host.LinkDel(outside)
	}
	// The kernel removes the pair by itself some time after the sandbox's end.
	if err != nil && !errors.Is(err, hostdriver.ErrNotFound) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("removing a link: %w", err)
	}
	n.config.Reached("remove link")
	slot, leased := n.leases.Lookup(id)
	if !leased {
		return nil
	}
	uplinks := n.uplinks.Load()
	if err := n.states.remove(n.addresses(slot, uplinks == nil || uplinks.ipv6)); err != nil {
		return fmt.Errorf("forgetting the connections of %s: %w", id, err)
	}
	return nil
}

// List returns the instances that have a link.
func (n *Network) List(context.Context) ([]hostdriver.ID, error) {
	links, err := retryDump(n.host.LinkList)
	var ids []hostdriver.ID
	for _, link := range links {
		if text, ours := strings.CutPrefix(link.Attrs().Name, n.linkName("")); ours {
			if id, ok := hostdriver.ParseID(text); ok {
				ids = append(ids, id)
			}
		}
	}
	return ids, err
}
