package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// ports are the listeners'. The next run of the daemon takes the same if it can, so that the loaded rules lead to it at once.
type ports struct {
	DNSPackets, DNSStreams, Proxy4, Proxy6 uint16
}

func (n *Network) portsFile() string { return filepath.Join(filepath.Dir(n.dir), "ports") }

func (n *Network) savePorts() error {
	record, _ := json.Marshal(n.loaded.ports)
	return errors.Join(os.MkdirAll(filepath.Dir(n.dir), 0o700), os.WriteFile(n.portsFile(), record, 0o600))
}

// Listen opens the sockets.
func (n *Network) Listen(context.Context) (hostdriver.Sockets, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.listen()
	return n.sockets, err
}

// listenTCP prefers the port that it is given, and replaces that with the one it got.
func listenTCP(address netip.Addr, port *uint16) (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, *port)))
	if err != nil {
		if listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: address.AsSlice()}); err != nil {
			return nil, err
		}
	}
	*port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
	return listener, nil
}

// listen uses loopback, where only pf's redirection brings a sandbox.
func (n *Network) listen() error {
	if n.diverted != nil {
		return nil
	}
	chosen := &n.loaded.ports
	record, _ := os.ReadFile(n.portsFile())
	_ = json.Unmarshal(record, chosen)
	packets, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, chosen.DNSPackets)))
	if err != nil {
		if packets, err = net.ListenUDP("udp4", &net.UDPAddr{IP: loopback.AsSlice()}); err != nil {
			return err
		}
	}
	chosen.DNSPackets = packets.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	streams, err := listenTCP(loopback, &chosen.DNSStreams)
	if err != nil {
		return errors.Join(err, packets.Close())
	}
	proxy, err := listenTCP(loopback, &chosen.Proxy4)
	if err != nil {
		return errors.Join(err, packets.Close(), streams.Close())
	}
	n.diverted = &diverted{pf: n.direct, address: proxy.Addr(), accepted: make(chan net.Conn), closed: make(chan struct{})}
	n.diverted.add(proxy)
	n.sockets = hostdriver.Sockets{DNSPackets: packets, DNSStreams: streams, Diverted: n.diverted}
	return n.savePorts()
}

// proxyAddress6 is the installation's own on lo0. FreeBSD drops a packet that is redirected to ::1, as out of its scope.
func (n *Network) proxyAddress6() netip.Addr {
	address := netip.MustParseAddr("fd63:6f70:7069:ffff::").As16()
	copy(address[8:], n.config.Installation)
	return netip.AddrFrom16(address)
}

// listen6 also puts the address back if it has been removed.
func (n *Network) listen6(ctx context.Context) error {
	address := n.proxyAddress6()
	if _, err := n.host.Run(ctx, "", "ifconfig", "lo0", "inet6", address.String()+"/128", "alias"); err != nil || n.loaded.proxy6.IsValid() {
		return err
	}
	listener, err := listenTCP(address, &n.loaded.Proxy6)
	if err != nil {
		return fmt.Errorf("listening for sandboxes' proxied IPv6: %w", err)
	}
	n.diverted.add(listener)
	n.loaded.proxy6 = address
	n.outdated.Store(true)
	return n.savePorts()
}

func (n *Network) removeProxyAddress(ctx context.Context) error {
	address := n.proxyAddress6().String()
	shown, err := n.host.Run(ctx, "", "ifconfig", "lo0")
	if strings.Contains(shown.Stdout, "inet6 "+address+" ") {
		_, err = n.host.Run(ctx, "", "ifconfig", "lo0", "inet6", address+"/128", "-alias")
	}
	return err
}

// diverted joins the proxy's listeners, one for each family.
type diverted struct {
	pf       *pfLink
	address  net.Addr
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
	serving  sync.WaitGroup
}

// divertedConn has the address that the sandbox dialled as its own.
type divertedConn struct {
	*net.TCPConn
	dialled *net.TCPAddr
}

func (c divertedConn) LocalAddr() net.Addr { return c.dialled }

func (d *diverted) add(listener *net.TCPListener) {
	d.serving.Go(func() {
		<-d.closed
		_ = listener.Close()
	})
	d.serving.Go(func() {
		for {
			switch conn, err := listener.AcceptTCP(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				// Descriptors may be short for a while.
				time.Sleep(50 * time.Millisecond)
			default:
				d.handOver(conn)
			}
		}
	})
}

func endpointOf(address net.Addr) netip.AddrPort {
	endpoint := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port())
}

// handOver closes a connection that pf did not redirect, such as one from a program on the host.
func (d *diverted) handOver(conn *net.TCPConn) {
	local := endpointOf(conn.LocalAddr())
	if dialled, err := d.pf.originalDestination(endpointOf(conn.RemoteAddr()), local); err == nil && dialled.IsValid() && dialled != local {
		select {
		case d.accepted <- divertedConn{conn, net.TCPAddrFromAddrPort(dialled)}:
			return
		case <-d.closed:
		}
	}
	_ = conn.Close()
}

func (d *diverted) Accept() (net.Conn, error) {
	select {
	case conn := <-d.accepted:
		return conn, nil
	case <-d.closed:
		return nil, net.ErrClosed
	}
}

// Close returns once the ports are free.
func (d *diverted) Close() error {
	d.closing.Do(func() { close(d.closed) })
	d.serving.Wait()
	return nil
}

func (d *diverted) Addr() net.Addr { return d.address }
