package egress

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"coppice.dev/coppice/internal/httppool"
)

const (
	maxPools        = 4096
	maxIdlePerPool  = 64
	poolIdleTimeout = 30 * time.Second
	maxReplyHead    = 256 << 10
	// A window is what a server may send to one stream before the sandbox has read any.
	wideWindow, narrowWindow = 1 << 20, 128 << 10
)

// poolKey holds all that a connection was judged by, and no two sandboxes share one.
// Each connection has a watch, so a change of rules empties the pools that it must.
type poolKey struct {
	from                sender
	route               route
	secure, http2, wide bool
}

// pool holds the connections of one key.
type pool struct {
	http.RoundTripper
	// retire closes them, each once it is idle.
	retire func()
}

type pools struct {
	mu    sync.Mutex
	byKey map[poolKey]*pool
}

func (e *Edge) poolFor(r *request) *pool {
	key := poolKey{r.client.from, r.way.route, r.secure, r.session == nil, r.wide}
	p := &e.pools
	p.mu.Lock()
	defer p.mu.Unlock()
	found := p.byKey[key]
	if found == nil {
		if removed := makeRoom(p.byKey, maxPools); removed != nil {
			go removed.retire()
		}
		found = e.newPool(key)
		put(&p.byKey, key, found)
	}
	return found
}

func (p *pools) retire(uid string) {
	var found []*pool
	p.mu.Lock()
	for key, one := range p.byKey {
		if key.from.uid == uid {
			found = append(found, one)
			delete(p.byKey, key)
		}
	}
	p.mu.Unlock()
	for _, one := range found {
		one.retire()
	}
}

// newPool speaks the client's version of HTTP, or HTTP/1.1 to a TLS server that has no other.
func (e *Edge) newPool(key poolKey) *pool {
	dial := func(ctx context.Context) (net.Conn, error) {
		conn, err := e.dialForPool(ctx, key)
		if err != nil {
			return nil, dialError{err}
		}
		return conn, nil
	}
	if !key.http2 {
		// The sandbox's quota of sockets and its connection's idle time are the limits that count.
		conns := &httppool.Pool{
			Dial:    func(ctx context.Context, _ *url.URL) (net.Conn, error) { return dial(ctx) },
			MaxOpen: maxSocketsPerSandbox, MaxIdle: maxIdlePerPool, IdleLife: poolIdleTimeout, ReplyWait: 2 * idlePeriod, MaxHeadBytes: maxReplyHead,
		}
		return &pool{conns, conns.Close}
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(key.secure)
	protocols.SetHTTP2(key.secure)
	protocols.SetUnencryptedHTTP2(!key.secure)
	window := narrowWindow
	if key.wide {
		window = wideWindow
	}
	dialAny := func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	transport := &http.Transport{
		DialContext: dialAny, DialTLSContext: dialAny, Protocols: protocols, DisableCompression: true,
		MaxIdleConnsPerHost: maxIdlePerPool, IdleConnTimeout: poolIdleTimeout, MaxResponseHeaderBytes: maxReplyHead,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: frameSize},
	}
	return &pool{transport, transport.CloseIdleConnections}
}

func (e *Edge) dialForPool(ctx context.Context, key poolKey) (net.Conn, error) {
	subject, found := e.subjectOf(ctx, key.from)
	if !found {
		return nil, errRulesChanged
	}
	u, err := e.dial(ctx, key.from, subject, key.route)
	if err != nil || !key.secure {
		return u, err
	}
	config := &tls.Config{ServerName: key.route.flow.Name, NextProtos: []string{"http/1.1"}}
	if key.http2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn := tls.Client(u, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		u.abort()
		return nil, fmt.Errorf("TLS with %s failed: %w", config.ServerName, rootCause(err))
	}
	return conn, nil
}
