//go:build linux

// Package network gives each sandbox a routed veth pair behind one fixed
// nftables ruleset. It is not offered to other programs.
//
// No rule names a sandbox: rules match the installation's link names, and a
// link's group holds its policy. So a start or a change of policy needs no
// firewall transaction, each of which waits milliseconds for the kernel.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/resolver"
)

const (
	ethernetMTU = 1500
	// minMTU is the least that IPv6 works with.
	minMTU = 1280
)

// Network is an installation's links and rules.
type Network struct {
	config hostdriver.Config
	leases hostdriver.Leases
	host   *netlink.Handle
	// lookups keeps one socket, as opening one costs more than a lookup does.
	lookups *netlink.Handle
	states  stateRemover
	uplinks atomic.Pointer[uplinks]

	mu       sync.Mutex
	resolver *resolver.Forwarder
	rules    ruleset
	ready    bool
}

// uplinks is what new links follow of the host's default routes.
type uplinks struct {
	ipv6 bool
	mtu  int
}

// Open returns the network, which the first Maintain sets up.
func Open(config hostdriver.Config, leases hostdriver.Leases) (*Network, error) {
	// Without sockets of its own, each request opens one, so requests never queue behind a slow removal.
	n := &Network{config: config, leases: leases, host: &netlink.Handle{}}
	n.states.host = n.host
	n.rules = ruleset{
		table:      "coppice-" + string(config.Installation),
		linkPrefix: n.linkName(""),
		subnets:    []netip.Prefix{config.Subnet4, config.Subnet6},
		gateway:    n.Nameserver(),
	}
	var err error
	n.lookups, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	return n, err
}

// Nameserver is the gateway's address.
func (n *Network) Nameserver() netip.Addr {
	return hostdriver.Gateway(n.config.Subnet4)
}

// Maintain closes the network before it opens it: the guard, the rules, then forwarding.
func (n *Network) Maintain(ctx context.Context) ([]string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.resolver == nil {
		if err := n.startResolver(ctx); err != nil {
			return nil, fmt.Errorf("starting the DNS forwarder: %w", err)
		}
	}
	if n.uplinks.Load() == nil {
		found, err := findUplinks(n.host)
		if err != nil {
			return nil, fmt.Errorf("reading the host's routes: %w", err)
		}
		n.uplinks.Store(&found)
	}

	off, err := noteSeparate(n.uplinks.Load().ipv6)
	if err != nil {
		return nil, fmt.Errorf("recording the host's interfaces: %w", err)
	}
	n.rules.separate = readSeparate()

	var repairs []string
	for _, part := range []struct {
		name   string
		ensure func() (changed bool, err error)
	}{
		{"the policies that block unfiltered traffic", func() (bool, error) { return ensureGuard(n.host, n.rules.subnets) }},
		{"the firewall rules", func() (bool, error) { return n.rules.ensure(!n.ready || len(off) > 0) }},
		{"the forwarding settings", func() (bool, error) { return len(off) > 0, turnOn(off) }},
	} {
		changed, err := part.ensure()
		if err != nil {
			return repairs, fmt.Errorf("setting %s: %w; run `coppice doctor`", part.name, err)
		}
		if changed && n.ready {
			repairs = append(repairs, part.name+" had been changed or removed, and were restored")
		}
	}
	if !n.ready {
		// Those of a subnet that the installation no longer has.
		if others, err := n.rules.othersExist(); err == nil && !others {
			_ = removeGuard(n.host, n.rules.subnets)
		}
	}
	n.ready = true
	return repairs, nil
}

// startResolver takes free ports, since the host's own resolver may hold port 53 on every address.
func (n *Network) startResolver(ctx context.Context) error {
	// The gateway's address exists only while a sandbox does.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var optionErr error
		err := raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(err, optionErr)
	}}
	address := netip.AddrPortFrom(n.Nameserver(), 0).String()
	udp, err := config.ListenPacket(ctx, "udp4", address)
	if err != nil {
		return err
	}
	tcp, err := config.Listen(ctx, "tcp4", address)
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	n.rules.resolverPorts = map[byte]uint16{
		unix.IPPROTO_UDP: netip.MustParseAddrPort(udp.LocalAddr().String()).Port(),
		unix.IPPROTO_TCP: netip.MustParseAddrPort(tcp.Addr().String()).Port(),
	}
	n.resolver = resolver.Serve(udp, tcp)
	return nil
}

func findUplinks(host *netlink.Handle) (uplinks, error) {
	found := uplinks{mtu: ethernetMTU}
	routes, err := retryDump(func() ([]netlink.Route, error) { return host.RouteList(nil, netlink.FAMILY_ALL) })
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST || (route.Dst != nil && !route.Dst.IP.IsUnspecified()) {
			continue
		}
		found.ipv6 = found.ipv6 || route.Family == netlink.FAMILY_V6
		if link, err := host.LinkByIndex(route.LinkIndex); err == nil {
			found.mtu = max(min(found.mtu, link.Attrs().MTU), minMTU)
		}
	}
	return found, err
}

// retryDump repeats a listing that a concurrent change interrupted.
func retryDump[T any](dump func() (T, error)) (result T, err error) {
	for range 10 {
		if result, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}

// Purge removes the rules, and all that installations share unless another relies on it.
func (n *Network) Purge() error {
	others, err := n.rules.othersExist()
	if err == nil && !others {
		err = errors.Join(restoreForwarding(), removeGuard(n.host, nil))
	}
	return errors.Join(err, n.rules.remove())
}

// Close stops the DNS forwarder. Links and rules stay.
func (n *Network) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lookups.Close()
	if n.resolver == nil {
		return nil
	}
	return n.resolver.Close()
}
