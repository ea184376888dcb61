//go:build linux

package network

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const loopbackIndex = 1

// listen takes free ports, since the host's own resolver may hold port 53 on every address.
func (n *Network) listen(ctx context.Context) (err error) {
	if n.sockets.DNSPackets != nil {
		return nil
	}
	if err := n.findUplinks(); err != nil {
		return err
	}
	// A transparent socket binds to the gateway's address, which exists only while a sandbox does. It takes privilege, so the rules know ours by it.
	config := net.ListenConfig{Control: func(network, _ string, raw syscall.RawConn) error {
		level, option := unix.SOL_IP, unix.IP_TRANSPARENT
		if strings.HasSuffix(network, "6") {
			level, option = unix.SOL_IPV6, unix.IPV6_TRANSPARENT
		}
		var optionErr error
		err := raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), level, option, 1) })
		return errors.Join(err, optionErr)
	}}
	// Such a socket does not tell where a connection first went.
	config.SetMultipathTCP(false)

	proxy := &diverted{accepted: make(chan accepted), closed: make(chan struct{})}
	sockets := hostdriver.Sockets{Diverted: proxy}
	defer func() {
		if err != nil {
			err = errors.Join(err, sockets.Close())
		}
	}()
	gateways := map[string]string{"tcp4": netip.AddrPortFrom(n.Nameserver(), 0).String()}
	if n.uplinks.Load().ipv6 {
		gateways["tcp6"] = netip.AddrPortFrom(hostdriver.Gateway(n.config.Subnet6), 0).String()
	}
	if sockets.DNSPackets, err = config.ListenPacket(ctx, "udp4", gateways["tcp4"]); err != nil {
		return err
	}
	if sockets.DNSStreams, err = config.Listen(ctx, "tcp4", gateways["tcp4"]); err != nil {
		return err
	}
	for _, network := range []string{"tcp4", "tcp6"}[:len(gateways)] {
		listener, err := config.Listen(ctx, network, gateways[network])
		if err != nil {
			return err
		}
		proxy.listeners = append(proxy.listeners, listener)
		go proxy.acceptFrom(listener)
	}
	n.sockets = sockets
	return nil
}

// pointAt sends the rules' DNS and proxied flows to the sockets.
func (r *ruleset) pointAt(sockets hostdriver.Sockets) {
	r.resolverPorts = map[byte]uint16{
		unix.IPPROTO_UDP: netip.MustParseAddrPort(sockets.DNSPackets.LocalAddr().String()).Port(),
		unix.IPPROTO_TCP: netip.MustParseAddrPort(sockets.DNSStreams.Addr().String()).Port(),
	}
	r.proxies = nil
	for _, listener := range sockets.Diverted.(*diverted).listeners {
		r.proxies = append(r.proxies, netip.MustParseAddrPort(listener.Addr().String()))
	}
}

// proxyRoute makes the IPv6 subnet's gateway the host's own, which no link has as an address.
// Its metric tells it from that of another installation with the same subnet.
func (n *Network) proxyRoute() *netlink.Route {
	return &netlink.Route{
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, LinkIndex: loopbackIndex,
		Priority: 1<<30 | int(crc32.ChecksumIEEE([]byte(n.config.Installation))>>2),
	}
}

func (n *Network) ensureProxyRoute() (changed bool, err error) {
	if !n.uplinks.Load().ipv6 {
		return false, nil
	}
	route := n.proxyRoute()
	route.Dst = hostNet(hostdriver.Gateway(n.config.Subnet6))
	err = n.host.RouteAdd(route)
	return err == nil, ignore(err, unix.EEXIST)
}

// removeProxyRoutes spares the one to an address.
func (n *Network) removeProxyRoutes(except netip.Addr) error {
	ours := n.proxyRoute()
	routes, err := retryDump(func() ([]netlink.Route, error) {
		return n.host.RouteListFiltered(netlink.FAMILY_V6, ours, netlink.RT_FILTER_TABLE)
	})
	for _, route := range routes {
		if route.Priority == ours.Priority && route.Dst != nil && addressOf(route.Dst.IP) != except {
			err = errors.Join(err, n.host.RouteDel(&route))
		}
	}
	return err
}

// diverted joins the listeners of both families.
type diverted struct {
	listeners []net.Listener
	accepted  chan accepted
	closing   sync.Once
	closed    chan struct{}
}

type accepted struct {
	conn net.Conn
	err  error
}

func (d *diverted) acceptFrom(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			tcp := conn.(*net.TCPConn)
			dialled, lookupErr := originalDestination(tcp)
			if lookupErr != nil {
				// Its state has gone already.
				_ = conn.Close()
				continue
			}
			conn = &divertedConn{tcp, net.TCPAddrFromAddrPort(dialled)}
		}
		select {
		case d.accepted <- accepted{conn, err}:
		case <-d.closed:
			if err == nil {
				_ = conn.Close()
			}
			return
		}
	}
}

func (d *diverted) Accept() (net.Conn, error) {
	select {
	case next := <-d.accepted:
		return next.conn, next.err
	case <-d.closed:
		return nil, net.ErrClosed
	}
}

func (d *diverted) Close() (err error) {
	d.closing.Do(func() { close(d.closed) })
	for _, listener := range d.listeners {
		err = errors.Join(err, listener.Close())
	}
	return err
}

func (d *diverted) Addr() net.Addr { return d.listeners[0].Addr() }

type divertedConn struct {
	*net.TCPConn
	dialled *net.TCPAddr
}

func (c *divertedConn) LocalAddr() net.Addr { return c.dialled }

// originalDestination asks connection tracking. The answer is a sockaddr, with which the wrapper's structure begins.
func originalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	is4, level := conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil, unix.SOL_IPV6
	if is4 {
		level = unix.SOL_IP
	}
	var answer *unix.IPv6MTUInfo
	var optionErr error
	err = raw.Control(func(fd uintptr) { answer, optionErr = unix.GetsockoptIPv6MTUInfo(int(fd), level, unix.SO_ORIGINAL_DST) })
	if err = errors.Join(err, optionErr); err != nil {
		return netip.AddrPort{}, err
	}
	address := netip.AddrFrom16(answer.Addr.Addr)
	if is4 {
		// An IPv4 address lies where IPv6 has its flow label.
		address = netip.AddrFrom4([4]byte(word(answer.Addr.Flowinfo)))
	}
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, answer.Addr.Port))), nil
}
