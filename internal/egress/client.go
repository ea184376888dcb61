package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// A connection is ended after one whole period without a byte.
	idlePeriod = time.Hour
	// partingPeriod takes its place once an HTTP client has closed its side, and may be gone or waiting.
	partingPeriod = 5 * time.Second
	acceptPause   = 50 * time.Millisecond
)

// client is a diverted connection. Reading it gives its opening again.
type client struct {
	net.Conn
	from sender
	to   netip.AddrPort
	opening
	// ctx ends when the connection is closed.
	ctx    context.Context
	cancel context.CancelFunc

	idle            *time.Timer
	active, parting atomic.Bool

	// lastRouted is for the last request's host, which is nearly always the next one's too.
	lastRouted atomic.Pointer[routed]
}

func newClient(ctx context.Context, conn net.Conn, from sender) *client {
	c := &client{Conn: conn, from: from, to: addressOf(conn.LocalAddr())}
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.idle = time.AfterFunc(idlePeriod, c.checkIdle)
	return c
}

func (c *client) checkIdle() {
	switch {
	case !c.active.Swap(false) || c.ctx.Err() != nil:
		c.abort()
	case c.parting.Load():
		c.idle.Reset(partingPeriod)
	default:
		c.idle.Reset(idlePeriod)
	}
}

func (c *client) part() {
	if c.ctx.Err() == nil {
		c.parting.Store(true)
		c.idle.Reset(partingPeriod)
	}
}

func (c *client) Read(data []byte) (count int, err error) {
	if len(c.data) > 0 {
		count = copy(data, c.data)
		c.data = c.data[count:]
		return count, nil
	}
	if count, err = c.Conn.Read(data); count > 0 {
		c.active.Store(true)
	}
	if errors.Is(err, syscall.ECONNRESET) {
		c.abort()
	}
	return count, err
}

func (c *client) Write(data []byte) (int, error) {
	c.active.Store(true)
	return c.Conn.Write(data)
}

func (c *client) CloseWrite() error { return closeWrite(c.Conn) }

func (c *client) Close() error {
	defer c.cancel()
	c.idle.Stop()
	return c.Conn.Close()
}

func (c *client) abort() {
	reset(c.Conn)
	_ = c.Close()
}

// reset closes a connection, drops what it has yet to send, and tells the other end that it failed.
func reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// acceptPatiently outlasts a lack of descriptors, and fails only once the listener is closed.
func acceptPatiently(listener net.Listener) (net.Conn, error) {
	for {
		conn, err := listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(acceptPause)
	}
}
