package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
)

const (
	// A direction waits with a small buffer. One that fills it is spliced for a while, which holds a pipe.
	restingBuffer = 8 << 10
	bulkSpell     = time.Second
	// lastWords is the time for a server's reply to arrive after it has stopped reading.
	lastWords = time.Second
)

// errHasName means that a client which was connected by address has begun to speak HTTP or TLS after all.
var errHasName = errors.New("the flow must be judged by its name")

func (e *Edge) tunnel(c *client, subject Subject, way way, begin func(io.Writer) error) error {
	u, err := e.dial(c.ctx, c.from, subject, way.route)
	if err != nil {
		return err
	}
	defer u.abort()
	return e.carry(c, u, way, begin)
}

// carry copies both ways until both have ended. begin sends what has been read already.
func (e *Edge) carry(c *client, u *upstream, way way, begin func(io.Writer) error) error {
	w := &watch{
		from: c.from, policy: u.watch.policy, cut: func() { c.abort(); u.abort() },
		holds: func(next *netpolicy.Policy) bool { return way.holds(next) && u.watch.holds(next) },
	}
	if err := e.keep(w); err != nil {
		return err
	}
	defer e.watches.remove(w)
	defer context.AfterFunc(c.ctx, u.abort)()

	var dropped atomic.Bool
	received := make(chan struct{})
	go func() {
		defer close(received)
		if c.pump(c.Conn, u.Conn) != nil && !dropped.Load() {
			c.abort()
		}
	}()
	err := begin(u.Conn)
	if err == nil {
		err = c.pump(u.Conn, c.Conn)
	}
	switch {
	case errors.Is(err, errHasName):
		dropped.Store(true)
		u.abort()
	case err != nil:
		defer time.AfterFunc(lastWords, w.cut).Stop()
	}
	if <-received; err == nil {
		_ = u.Close()
	}
	if !dropped.Load() {
		_ = c.Close()
	}
	return err
}

func (c *client) sendOpening(to io.Writer) error {
	_, err := to.Write(c.data)
	c.data = nil
	return err
}

// screenOpening passes bytes on as they come, but never the one that would complete a request line, nor any of a hello.
func (c *client) screenOpening(to io.Writer) error {
	for sent := 0; ; {
		if c.speech != undecided && c.speech != opaque || c.mayBeTLS() {
			return errHasName
		}
		if _, err := to.Write(c.data[sent:]); err != nil {
			return err
		}
		if sent = len(c.data); c.speech == opaque {
			c.data = nil
			return nil
		}
		if err := c.read(c.Conn); err != nil {
			return err
		}
	}
}

// pump copies one direction, and passes its end on.
func (c *client) pump(to, from net.Conn) error {
	buffer := make([]byte, restingBuffer)
	for {
		count, err := from.Read(buffer)
		c.active.Store(true)
		if count > 0 {
			if _, err := to.Write(buffer[:count]); err != nil {
				return err
			}
		}
		if err == nil && count == len(buffer) {
			err = c.pumpInBulk(to, from)
		}
		if errors.Is(err, io.EOF) {
			return closeWrite(to)
		}
		if err != nil {
			return err
		}
	}
}

func (c *client) pumpInBulk(to, from net.Conn) error {
	_ = from.SetReadDeadline(time.Now().Add(bulkSpell))
	_, err := io.Copy(to, from)
	switch _ = from.SetReadDeadline(time.Time{}); {
	case err == nil:
		return io.EOF
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil
	}
	return err
}
