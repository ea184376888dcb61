package firewall

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

// machine is a network stack in which the test opens sockets.
type machine struct {
	*ledger
	name string
	do   func(func() error) error
	// servers are by network and address.
	servers map[string]io.Closer
}

func (w *world) newMachine(t *testing.T, name string, do func(func() error) error) *machine {
	m := &machine{ledger: w.ledger, name: name, do: do, servers: map[string]io.Closer{}}
	t.Cleanup(func() {
		for _, server := range m.servers {
			_ = server.Close()
		}
	})
	return m
}

// socketFor gives the arguments of net.Dial. Protocol 253 is set aside for experiments.
func socketFor(protocol netpolicy.Protocols, at netip.AddrPort) (network, address string) {
	family, icmpNumber := "4", "1"
	if at.Addr().Is6() {
		family, icmpNumber = "6", "58"
	}
	switch protocol {
	case netpolicy.TCP:
		return "tcp" + family, at.String()
	case netpolicy.UDP:
		return "udp" + family, at.String()
	case netpolicy.ICMP:
		return "ip" + family + ":" + icmpNumber, at.Addr().String()
	}
	return "ip" + family + ":253", at.Addr().String()
}

// serve listens wherever a flow is sent, so that only the firewall can refuse it.
func (m *machine) serve(t *testing.T, protocol netpolicy.Protocols, at netip.AddrPort) {
	network, address := socketFor(protocol, at)
	if m.servers[network+address] != nil {
		return
	}
	harness.Must(t, m.do(func() error {
		if protocol == netpolicy.TCP {
			listener, err := net.Listen(network, address)
			if err == nil {
				m.servers[network+address] = listener
				go m.serveStreams(m.name, listener)
			}
			return err
		}
		conn, err := net.ListenPacket(network, address)
		if err == nil {
			m.servers[network+address] = conn
			go m.read(protocol, conn, false)
		}
		return err
	}))
}

// read records what a socket other than TCP's gets. An ICMP socket sees requests, replies and errors alike.
func (m *machine) read(protocol netpolicy.Protocols, conn net.PacketConn, isClient bool) {
	if protocol != netpolicy.ICMP {
		m.servePackets(m.name, conn)
		return
	}
	const echoHeader = 8
	readPackets(conn, func(packet []byte, from net.Addr) {
		if len(packet) != echoHeader+tokenSize {
			return
		}
		k, a := token(binary.BigEndian.Uint64(packet[echoHeader:])), arrival{at: m.name, from: endpoint(from), to: endpoint(conn.LocalAddr())}
		switch kind := packet[0]; {
		case !isClient && (kind == byte(ipv4.ICMPTypeEcho) || kind == byte(ipv6.ICMPTypeEchoRequest)):
			m.record(k, a)
		case isClient && (kind == byte(ipv4.ICMPTypeEchoReply) || kind == byte(ipv6.ICMPTypeEchoReply)):
			m.record(k+1, a)
		}
	})
}

// readPackets reads on after the errors that a refusal leaves on a socket.
func readPackets(conn net.PacketConn, got func([]byte, net.Addr)) {
	for packet := make([]byte, 256); ; {
		size, from, err := conn.ReadFrom(packet)
		if _, passing := errors.AsType[syscall.Errno](err); err != nil && !passing {
			return
		}
		if err == nil {
			got(packet[:size], from)
		}
	}
}

func endpoint(address net.Addr) netip.AddrPort {
	if at, err := netip.ParseAddrPort(address.String()); err == nil {
		return at
	}
	ip, _ := netip.ParseAddr(address.String())
	return netip.AddrPortFrom(ip, 0)
}

// client is a flow's near end.
type client struct {
	net.Conn
	flow flow
}

// dial counts its time from when the socket exists, so that a busy machine still sends the first packet.
func (f flow) dial(within time.Duration) (*client, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		if f.Protocol == netpolicy.TCP {
			time.AfterFunc(within, cancel)
		}
		if !f.source.IsValid() {
			return nil
		}
		var optionErr error
		err := raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
		return errors.Join(err, optionErr)
	}}
	if f.source.IsValid() {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(f.source)
	}
	c := &client{flow: f}
	network, address := socketFor(f.Protocol, f.To)
	if err := f.from.do(func() (err error) {
		c.Conn, err = dialer.DialContext(ctx, network, address)
		return err
	}); err != nil {
		return nil, err
	}
	if packets, ok := c.Conn.(net.PacketConn); ok {
		go f.from.read(f.Protocol, packets, true)
	} else {
		go f.from.readStream(f.from.name, c.Conn)
	}
	return c, nil
}

// send ignores errors, since only arrival counts.
func (c *client) send(k token) { _ = c.write(k) }

func (c *client) write(k token) error {
	message := k.bytes()
	if c.flow.Protocol == netpolicy.ICMP {
		echo := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: int(uint16(k)), Data: message}}
		if c.flow.To.Addr().Is6() {
			echo.Type = ipv6.ICMPTypeEchoRequest
		}
		message, _ = echo.Marshal(nil)
	}
	_, err := c.Write(message)
	return err
}

// exchange sends a token and has it answered.
func (c *client) exchange() (arrival, error) {
	l := c.flow.from.ledger
	k := l.newToken()
	a, arrived := l.await(k, func() { c.send(k) })
	if !arrived {
		return a, errors.New("it arrived nowhere")
	}
	answer := func() { c.send(k) }
	if a.reply != nil {
		answer = func() { a.reply(k + 1) }
	}
	if _, answered := l.await(k+1, answer); !answered {
		return a, fmt.Errorf("it reached %s, whose reply was lost", a.at)
	}
	return a, nil
}

// Close resets a stream, so that nothing of it is sent again under the next case's rules.
func (c *client) Close() error {
	if stream, ok := c.Conn.(*net.TCPConn); ok {
		_ = stream.SetLinger(0)
	}
	return c.Conn.Close()
}

// each runs f for all items at once.
func each[T any](items []T, f func(T)) {
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() { f(item) })
	}
	all.Wait()
}
