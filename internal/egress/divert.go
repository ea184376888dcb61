package egress

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
)

const (
	// A silent client is connected by address after patience, in case the server speaks first.
	patience = 200 * time.Millisecond
	// One that its address does not admit is refused after silenceTimeout, except on the web's ports.
	silenceTimeout   = 3 * time.Second
	handshakeTimeout = 10 * time.Second

	ruleGarbled = "the connection starts as TLS, but its hello is malformed or unfinished"
)

// On the ports of FTP, SSH, SMTP, POP3, IMAP, MySQL and VNC, there is no use in waiting for the client.
var serverSpeaksFirst = []uint16{21, 22, 25, 110, 143, 587, 3306, 5900}

func (e *Edge) acceptDiverted() {
	for {
		conn, err := acceptPatiently(e.options.Diverted)
		if err != nil {
			return
		}
		address := addressOf(conn.RemoteAddr()).Addr()
		if !e.limits.arrivals.take(address.String()) {
			reset(conn)
			continue
		}
		e.clients.Go(func() { e.admit(conn, address) })
	}
}

func (e *Edge) admit(conn net.Conn, address netip.Addr) {
	subject, found := e.subjectAt(e.ctx, address)
	e.limits.arrivals.release(address.String())
	if !found {
		reset(conn)
		return
	}
	c := newClient(e.ctx, conn, sender{subject.UID, address})
	// This does nothing to a connection that has ended well.
	defer c.abort()
	if !e.takeSocket(subject.UID) {
		e.report(c.from, refuse(c.flow(), e.limits.sockets.rule()))
		return
	}
	defer e.limits.sockets.release(subject.UID)
	alive := &watch{from: c.from, holds: func(*netpolicy.Policy) bool { return true }, cut: c.abort}
	if e.keep(alive) != nil {
		return
	}
	defer e.watches.remove(alive)
	e.report(c.from, e.serveClient(c, subject))
}

func (c *client) flow() netpolicy.Flow {
	return netpolicy.Flow{Protocol: netpolicy.TCP, To: c.to, Name: c.name}
}

func (e *Edge) isCredentialProxy(to netip.AddrPort) bool {
	return to == netip.AddrPortFrom(e.options.Nameserver, httpPort)
}

// serveClient returns when the connection has ended.
func (e *Edge) serveClient(c *client, subject Subject) error {
	if e.isCredentialProxy(c.to) {
		if err := c.readOpening(keepAliveTimeout); err != nil {
			return err
		}
		e.servePlainHTTP(c)
		return nil
	}
	if !readsNames(subject.Policy) {
		return e.tunnelUnread(c, subject)
	}
	if err := e.awaitOpening(c, subject); err != nil || c.ctx.Err() != nil {
		return err
	}
	// The wait may have been long.
	subject, found := e.subjectOf(c.ctx, c.from)
	switch {
	case !found:
		return errRulesChanged
	case c.speech == garbled:
		return refuse(c.flow(), ruleGarbled)
	case c.speech == plainHTTP:
		e.servePlainHTTP(c)
		return nil
	}
	way, err := e.plan(c.ctx, subject.Policy, c.flow(), c.speech)
	if err != nil {
		return err
	}
	if opens(subject.Policy, c.name) {
		return e.openTLS(c, subject, way)
	}
	return e.tunnel(c, subject, way, c.sendOpening)
}

func (e *Edge) servePlainHTTP(c *client) {
	if bytes.HasPrefix(c.data, []byte("PRI * HTTP/2.0\r\n")) {
		e.serveHTTP2(c, c)
	} else {
		e.serveHTTP1(c, c)
	}
}

// awaitOpening reads until the client's speech is decided, unless the flow is carried to its end meanwhile.
func (e *Edge) awaitOpening(c *client, subject Subject) error {
	if !slices.Contains(serverSpeaksFirst, c.to.Port()) {
		if err := c.readOpening(patience); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	if !c.mayBeTLS() {
		way, refused := e.plan(c.ctx, subject.Policy, c.flow(), opaque)
		if refused == nil {
			if err := e.tunnel(c, subject, way, c.screenOpening); !errors.Is(err, errHasName) {
				return err
			}
		} else if err := c.readOpening(e.silenceAt(c.to.Port())); err != nil && len(c.data) == 0 {
			return refused
		}
	}
	err := c.readOpening(handshakeTimeout)
	if err != nil && c.mayBeTLS() {
		return refuse(c.flow(), ruleGarbled)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_, refused := e.plan(c.ctx, subject.Policy, c.flow(), opaque)
		return errors.Join(refused, err)
	}
	return err
}

// silenceAt is long where no server speaks first, since a busy client may connect and only then load its roots.
func (e *Edge) silenceAt(port uint16) time.Duration {
	if port == httpPort || port == httpsPort {
		return e.limits.head
	}
	return e.limits.silence
}

func (c *client) readOpening(timeout time.Duration) (err error) {
	_ = c.SetReadDeadline(time.Now().Add(timeout))
	for c.speech == undecided && err == nil {
		err = c.read(c.Conn)
	}
	_ = c.SetReadDeadline(time.Time{})
	return err
}

// tunnelUnread carries a flow that is here only for the sake of the relay.
func (e *Edge) tunnelUnread(c *client, subject Subject) error {
	way, err := e.plan(c.ctx, subject.Policy, c.flow(), opaque)
	if err != nil {
		return err
	}
	holds := way.holds
	way.holds = func(policy *netpolicy.Policy) bool { return !readsNames(policy) && holds(policy) }
	return e.tunnel(c, subject, way, c.sendOpening)
}
