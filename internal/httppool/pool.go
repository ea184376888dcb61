// Package httppool is an HTTP/1.1 client for proxies whose servers may be hostile. A small
// exchange runs wholly on the caller's goroutine, where http.Transport passes each one through
// two more, and those hand-overs take longer than the exchange. It is not offered to other programs.
package httppool

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"
)

// ErrFull means that MaxOpen connections are in use.
var ErrFull = errors.New("too many connections are open")

// Pool is an http.RoundTripper. All its exported fields are required.
type Pool struct {
	// Dial connects to a URL's scheme and host, with TLS if the scheme needs it.
	Dial func(ctx context.Context, to *url.URL) (net.Conn, error)
	// MaxOpen and MaxIdle count the connections to all hosts together.
	MaxOpen, MaxIdle int
	IdleLife         time.Duration
	// ReplyWait runs from the end of a request to the end of its reply's head.
	ReplyWait time.Duration
	// MaxHeadBytes bounds all that comes ahead of a reply's body, 1xx replies included.
	MaxHeadBytes int64

	mu   sync.Mutex
	open int
	// idle has the longest unused first.
	idle     []*conn
	sweeping bool
	closed   bool
}

type origin struct{ scheme, host string }

// RoundTrip drops 1xx replies. The body of a 101 is the connection, which the caller must close.
func (p *Pool) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, to := request.Context(), origin{request.URL.Scheme, request.URL.Host}
	if c := p.take(to); c != nil {
		reply, err := c.roundTrip(request)
		// The server may have closed the idle connection just as the request left.
		if err == nil || ctx.Err() != nil || !isRepeatable(request) || c.wire.heard || errors.Is(err, context.DeadlineExceeded) {
			return reply, err
		}
	}
	if !p.reserve() {
		return nil, ErrFull
	}
	dialled, err := p.Dial(ctx, request.URL)
	if err != nil {
		p.release()
		return nil, err
	}
	return newConn(p, to, dialled).roundTrip(request)
}

func isRepeatable(request *http.Request) bool {
	switch request.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return !hasBody(request)
	}
	return false
}

// Close closes the idle connections, and each of the others when its exchange ends.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
}

func (p *Pool) reserve() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open >= p.MaxOpen {
		return false
	}
	p.open++
	return true
}

func (p *Pool) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
}

// take returns nil if no idle connection can carry a request.
func (p *Pool) take(to origin) *conn {
	for {
		c := p.takeNewest(to)
		if c == nil || isQuiet(c.wire.Conn) {
			return c
		}
		c.close()
	}
}

func (p *Pool) takeNewest(to origin) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range slices.Backward(p.idle) {
		if c.to == to {
			p.idle = slices.Delete(p.idle, i, i+1)
			return c
		}
	}
	return nil
}

func (p *Pool) put(c *conn) {
	c.idleSince = time.Now()
	var surplus *conn
	p.mu.Lock()
	p.idle = append(p.idle, c)
	if p.closed || len(p.idle) > p.MaxIdle {
		surplus = p.idle[0]
		p.idle = slices.Delete(p.idle, 0, 1)
	} else if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(p.IdleLife, p.sweep)
	}
	p.mu.Unlock()
	if surplus != nil {
		surplus.close()
	}
}

func (p *Pool) sweep() {
	var stale []*conn
	p.mu.Lock()
	for _, c := range p.idle {
		if !p.closed && time.Since(c.idleSince) < p.IdleLife {
			break
		}
		stale = append(stale, c)
	}
	p.idle = slices.Delete(p.idle, 0, len(stale))
	if p.sweeping = len(p.idle) > 0; p.sweeping {
		time.AfterFunc(p.IdleLife-time.Since(p.idle[0].idleSince), p.sweep)
	}
	p.mu.Unlock()
	for _, c := range stale {
		c.close()
	}
}
