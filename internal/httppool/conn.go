package httppool

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	// maxInlineBody fits in a socket's buffer, so it can be sent before the reply is read.
	maxInlineBody = 16 << 10
	lastChunk     = "\r\n0\r\n\r\n"
)

// conn carries one exchange at a time.
type conn struct {
	pool      *Pool
	to        origin
	wire      wire
	reader    *bufio.Reader
	writer    *bufio.Writer
	close     func()
	idleSince time.Time
	// deadline bounds the wait for a reply's head. It may outlast an exchange that reads nothing more.
	deadline time.Time

	// mu orders the end of the request and the start of the reply, of which either may come first.
	mu             sync.Mutex
	sent, answered bool
	// bodyErr is why the request's own body could not be read.
	bodyErr error
}

func newConn(p *Pool, to origin, dialled net.Conn) *conn {
	c := &conn{pool: p, to: to, wire: wire{Conn: dialled}}
	c.reader, c.writer = bufio.NewReader(&c.wire), bufio.NewWriter(&c.wire)
	c.close = sync.OnceFunc(func() {
		_ = dialled.Close()
		p.release()
	})
	return c
}

func hasBody(request *http.Request) bool { return request.Body != nil && request.Body != http.NoBody }

func (c *conn) roundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	stop := context.AfterFunc(ctx, c.close)
	c.sent, c.answered, c.wire.heard = false, false, false
	if !hasBody(request) || request.ContentLength > 0 && request.ContentLength <= maxInlineBody {
		c.send(request)
	} else {
		c.setDeadline(time.Time{})
		go c.send(request)
	}
	reply, err := c.readHead(request)

	c.mu.Lock()
	c.answered = true
	bodyErr := c.bodyErr
	c.mu.Unlock()
	if err != nil {
		stop()
		c.close()
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case bodyErr != nil:
			return nil, bodyErr
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, context.DeadlineExceeded
		}
		return nil, err
	}

	rest := &body{conn: c, content: reply.Body, stop: stop, reusable: !reply.Close && !request.Close}
	switch {
	case reply.StatusCode == http.StatusSwitchingProtocols:
		c.setDeadline(time.Time{})
		reply.Body = upgraded{c, stop}
	case reply.Body == http.NoBody:
		rest.finish(io.EOF)
	default:
		buffered, _ := c.reader.Peek(c.reader.Buffered())
		if rest.arrived = reply.ContentLength >= 0 && int64(len(buffered)) >= reply.ContentLength; !rest.arrived {
			c.setDeadline(time.Time{})
			rest.arrived = len(reply.TransferEncoding) > 0 && bytes.HasSuffix(buffered, []byte(lastChunk))
		}
		reply.Body = rest
	}
	return reply, nil
}

func (c *conn) send(request *http.Request) {
	err := request.Write(c.writer)
	if err == nil {
		err = c.writer.Flush()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A server that stops reading has often replied already, so a failed write is left for the reader to report.
	if err != nil && !c.wire.refused {
		c.bodyErr = err
		c.close()
	}
	c.sent = err == nil
	// The deadline is set a little late and then left alone, since to move a timer can wake another thread.
	if due := time.Now().Add(c.pool.ReplyWait); !c.answered && c.deadline.Before(due) {
		c.setDeadline(due.Add(c.pool.ReplyWait / 100))
	}
}

func (c *conn) setDeadline(deadline time.Time) {
	c.deadline = deadline
	_ = c.wire.SetReadDeadline(deadline)
}

func (c *conn) readHead(request *http.Request) (*http.Response, error) {
	c.wire.allowance = c.pool.MaxHeadBytes
	for {
		reply, err := http.ReadResponse(c.reader, request)
		if err != nil || reply.StatusCode/100 != 1 || reply.StatusCode == http.StatusSwitchingProtocols {
			c.wire.allowance = math.MaxInt64
			return reply, err
		}
	}
}

// body is a reply's. Its end frees the connection.
type body struct {
	conn     *conn
	content  io.Reader
	stop     func() bool
	reusable bool
	arrived  bool
	ended    error
}

// HasArrived reports whether a reply's body seems to have come whole with its head, so that a proxy need not flush its head first.
func HasArrived(reply *http.Response) bool {
	rest, pooled := reply.Body.(*body)
	return pooled && rest.arrived || reply.ContentLength == 0 || reply.Body == http.NoBody
}

func (b *body) Read(p []byte) (int, error) {
	if b.ended != nil {
		return 0, b.ended
	}
	n, err := b.content.Read(p)
	if err != nil {
		b.finish(err)
	}
	return n, err
}

// Close reads no further, and must not run beside a Read. The request's context ends one that waits.
func (b *body) Close() error {
	if b.ended == nil {
		b.finish(http.ErrBodyReadAfterClose)
	}
	return nil
}

func (b *body) finish(how error) {
	b.ended = how
	c := b.conn
	c.mu.Lock()
	sent := c.sent
	c.mu.Unlock()
	// Bytes after a reply would be taken for the reply to another client's request.
	if b.stop() && errors.Is(how, io.EOF) && b.reusable && sent && c.reader.Buffered() == 0 {
		c.pool.put(c)
	} else {
		c.close()
	}
}

// upgraded is a connection that has left HTTP.
type upgraded struct {
	conn *conn
	stop func() bool
}

func (u upgraded) Read(p []byte) (int, error)  { return u.conn.reader.Read(p) }
func (u upgraded) Write(p []byte) (int, error) { return u.conn.wire.Conn.Write(p) }

func (u upgraded) SetReadDeadline(deadline time.Time) error {
	return u.conn.wire.SetReadDeadline(deadline)
}

func (u upgraded) CloseWrite() error {
	if half, ok := u.conn.wire.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (u upgraded) Close() error {
	u.stop()
	u.conn.close()
	return nil
}
