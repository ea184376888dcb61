// Package network gives each jail a routed epair and a pf anchor of its own. It
// never touches the main ruleset. It is not offered to other programs.
package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"sync"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/hostdriver/resolver"
)

// uplinkInterval is how soon a new default route, as from DHCP, gets NAT.
const uplinkInterval = 30 * time.Second

var errNotSetUp = errors.New("the network has not been set up")

// Network is an installation's links and anchors.
type Network struct {
	config hostdriver.Config
	host   kernel.Kernel
	pf     pf
	leases hostdriver.Leases
	// dir has a file for each finished link, which holds its addresses.
	dir string

	// mu is Maintain's, and shared by the calls for single links.
	mu        sync.RWMutex
	resolver  *resolver.Forwarder
	loaded    translation
	uplinksAt time.Time
	// closed is why no link may be made.
	closed error

	linksMu sync.Mutex
	// links are those whose policy this run of the daemon knows.
	links map[hostdriver.ID]hostdriver.Link
}

// New returns the network, which the first Maintain sets up.
func New(config hostdriver.Config, host kernel.Kernel, leases hostdriver.Leases, dir string) *Network {
	return &Network{config: config, host: host, pf: pf{host}, leases: leases, dir: dir, closed: errNotSetUp, links: map[hostdriver.ID]hostdriver.Link{}}
}

// Nameserver is the gateway's address.
func (n *Network) Nameserver() netip.Addr {
	return hostdriver.Gateway(n.config.Subnet4)
}

// Maintain removes every link while pf would let traffic past their anchors.
func (n *Network) Maintain(ctx context.Context) ([]string, error) {
	// Looking takes no lock, so that it never holds up a start.
	known := n.knownLinks()
	problem := n.pf.checkRuleset(ctx)
	if _, open := errors.AsType[*unfiltered](problem); open {
		return nil, errors.Join(problem, n.closeLinks(ctx, problem))
	}
	anchors, err := n.pf.anchors(ctx)
	if err := errors.Join(problem, err); err != nil {
		return nil, err
	}
	n.mu.RLock()
	whole := n.closed == nil && anchors[string(n.config.Installation)] && time.Since(n.uplinksAt) < uplinkInterval
	ipv6, wasOpen := n.loaded.uplink6.name != "", n.closed == nil
	n.mu.RUnlock()
	lost := wasOpen && !anchors[string(n.config.Installation)]
	if !whole {
		if ipv6, err = n.translate(ctx, lost); err != nil {
			return nil, err
		}
	}
	for id := range known {
		if !anchors[n.anchor(id)] {
			reloaded, err := n.reload(ctx, id)
			if err != nil {
				return nil, err
			}
			lost = lost || reloaded
		}
	}
	var repairs []string
	if lost {
		repairs = append(repairs, "the firewall rules had been changed or removed, and were restored")
	}
	changed, err := ensureForwarding(ctx, n.host, ipv6)
	if changed && wasOpen {
		repairs = append(repairs, "the forwarding settings had been changed or removed, and were restored")
	}
	return repairs, err
}

func (n *Network) knownLinks() map[hostdriver.ID]hostdriver.Link {
	n.linksMu.Lock()
	defer n.linksMu.Unlock()
	return maps.Clone(n.links)
}

// translate loads the shared anchor if it is lost or an uplink has changed, and opens the network.
func (n *Network) translate(ctx context.Context, lost bool) (ipv6 bool, err error) {
	uplink4, err4 := findUplink(ctx, n.host, "-inet")
	uplink6, err6 := findUplink(ctx, n.host, "-inet6")
	if err := errors.Join(err4, err6); err != nil {
		return false, fmt.Errorf("reading the host's routes: %w", err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.resolver == nil {
		if err := n.startResolver(); err != nil {
			return false, fmt.Errorf("starting the DNS forwarder: %w", err)
		}
	}
	wanted := n.loaded
	wanted.subnet4, wanted.subnet6, wanted.uplink4, wanted.uplink6, wanted.group = n.config.Subnet4, n.config.Subnet6, uplink4, uplink6, n.group()
	if lost || n.closed != nil || wanted != n.loaded {
		if err := n.pf.load(ctx, string(n.config.Installation), wanted.String()); err != nil {
			return false, err
		}
	}
	n.loaded, n.uplinksAt, n.closed = wanted, time.Now(), nil
	return uplink6.name != "", nil
}

// startResolver listens on loopback, where only pf's redirection brings a sandbox.
func (n *Network) startResolver() error {
	udp, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		return err
	}
	tcp, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	n.loaded.udpPort, n.loaded.tcpPort = udp.LocalAddr().(*net.UDPAddr).AddrPort().Port(), tcp.Addr().(*net.TCPAddr).AddrPort().Port()
	n.resolver = resolver.Serve(udp, tcp)
	return nil
}

// reload restores a link's anchor, unless the link has been detached meanwhile.
func (n *Network) reload(ctx context.Context, id hostdriver.ID) (bool, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	link, attached := n.knownLinks()[id]
	if !attached {
		return false, nil
	}
	return true, n.loadFilter(ctx, link)
}

func (n *Network) closeLinks(ctx context.Context, why error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = why
	links, err := n.epairs(ctx)
	for id, name := range links {
		err = errors.Join(err, n.destroyEpair(ctx, id, name))
	}
	return err
}

// Purge removes the shared anchor. Forwarding stays on, as other programs may have come to need it.
func (n *Network) Purge(ctx context.Context) error {
	if err := n.pf.remove(ctx, string(n.config.Installation)); !absent(err) {
		return err
	}
	return nil
}

// Close stops the DNS forwarder. Links and anchors stay.
func (n *Network) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.resolver == nil {
		return nil
	}
	return n.resolver.Close()
}
