package firewall

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"
)

const (
	// patience bounds the wait for what should arrive.
	patience = 10 * time.Second
	// grace is how long a flow that should be refused stays open. What arrives later still fails the test.
	grace = 30 * time.Millisecond
	// resend makes up for datagrams lost while a new link gets its carrier.
	resend = 200 * time.Millisecond

	atProxy, atResolver = "the proxy", "the resolver"
)

// A token is a message that is never used twice. They are even, and the next number stands for an ICMP echo's reply.
type token uint64

const tokenSize = 8

func (k token) bytes() []byte { return binary.BigEndian.AppendUint64(nil, uint64(k)) }

// arrival is where a token was first read.
type arrival struct {
	at       string
	from, to netip.AddrPort
	// reply is nil for ICMP, which the kernel answers.
	reply func(token)
	// stream is nil but for TCP.
	stream net.Conn
}

// ledger knows every token's fate.
type ledger struct {
	mu        sync.Mutex
	last      token
	arrivals  map[token]arrival
	waiting   map[token]chan struct{}
	forbidden map[token]string
}

func newLedger() *ledger {
	return &ledger{arrivals: map[token]arrival{}, waiting: map[token]chan struct{}{}, forbidden: map[token]string{}}
}

func (l *ledger) newToken() token {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last += 2
	l.waiting[l.last], l.waiting[l.last+1] = make(chan struct{}), make(chan struct{})
	return l.last
}

// forbid returns a token that must never arrive anywhere.
func (l *ledger) forbid(t *testing.T, what string) token {
	k := l.newToken()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forbidden[k] = t.Name() + ": " + what
	return k
}

func (l *ledger) record(k token, a arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, seen := l.arrivals[k]; !seen && l.waiting[k] != nil {
		l.arrivals[k] = a
		close(l.waiting[k])
	}
}

// await sends until the token has arrived.
func (l *ledger) await(k token, send func()) (arrival, bool) {
	l.mu.Lock()
	arrived := l.waiting[k]
	l.mu.Unlock()
	for range patience / resend {
		send()
		select {
		case <-arrived:
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.arrivals[k], true
		case <-time.After(resend):
		}
	}
	return arrival{}, false
}

// audit reports each forbidden token that has arrived, once.
func (l *ledger) audit(t *testing.T) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	for k, what := range l.forbidden {
		if a, arrived := l.arrivals[k]; arrived {
			t.Errorf("%s should have been refused, and reached %s from %s", what, a.at, a.from)
			delete(l.forbidden, k)
		}
	}
}

func (l *ledger) serveStreams(at string, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = conn.Close() }()
			l.readStream(at, conn)
		}()
	}
}

func (l *ledger) readStream(at string, conn net.Conn) {
	a := arrival{at: at, stream: conn, from: endpoint(conn.RemoteAddr()), to: endpoint(conn.LocalAddr()), reply: func(k token) { _, _ = conn.Write(k.bytes()) }}
	for buffered, message := bufio.NewReader(conn), make([]byte, tokenSize); ; {
		if _, err := io.ReadFull(buffered, message); err != nil {
			return
		}
		l.record(token(binary.BigEndian.Uint64(message)), a)
	}
}

func (l *ledger) servePackets(at string, conn net.PacketConn) {
	readPackets(conn, func(packet []byte, from net.Addr) {
		if len(packet) == tokenSize {
			l.record(token(binary.BigEndian.Uint64(packet)), arrival{
				at: at, from: endpoint(from), to: endpoint(conn.LocalAddr()), reply: func(k token) { _, _ = conn.WriteTo(k.bytes(), from) },
			})
		}
	})
}
