package harness

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
)

// SOCKS is a SOCKS5 server that needs a password, and connects to addresses from its test host.
type SOCKS struct {
	carried sync.Map
}

// ServeSOCKS serves on a listener until the test ends.
func (h *Host) ServeSOCKS(t testing.TB, listener net.Listener, user, password string) *SOCKS {
	s := &SOCKS{}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(h, conn, user, password)
		}
	}()
	return s
}

// Carried is whether a client has asked for an address.
func (s *SOCKS) Carried(to netip.AddrPort) bool {
	_, found := s.carried.Load(to)
	return found
}

func (s *SOCKS) serve(h *Host, conn net.Conn, user, password string) {
	defer func() { _ = conn.Close() }()
	const version, byPassword, ipv4, ipv6 = 5, 2, 1, 4
	read := func(count int) []byte {
		data := make([]byte, count)
		_, _ = io.ReadFull(conn, data)
		return data
	}
	counted := func() []byte { return read(int(read(1)[0])) }
	if read(1)[0] != version || !bytes.Contains(counted(), []byte{byPassword}) {
		return
	}
	_, _ = conn.Write([]byte{version, byPassword})
	read(1)
	if gotUser, gotPassword := counted(), counted(); string(gotUser) != user || string(gotPassword) != password {
		_, _ = conn.Write([]byte{1, 1})
		return
	}
	_, _ = conn.Write([]byte{1, 0})
	address, _ := netip.AddrFromSlice(read(map[byte]int{ipv4: 4, ipv6: 16}[read(4)[3]]))
	to := netip.AddrPortFrom(address, binary.BigEndian.Uint16(read(2)))
	s.carried.Store(to, true)
	target, err := h.DialContext(context.Background(), "tcp", to.String())
	if err != nil {
		return
	}
	defer func() { _ = target.Close() }()
	_, _ = conn.Write([]byte{version, 0, 0, ipv4, 0, 0, 0, 0, 0, 0})
	go func() {
		_, _ = io.Copy(target, conn)
		_ = target.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(conn, target)
}
