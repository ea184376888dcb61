package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
)

// rewrite aims a copy of the request, which has lost its hop-by-hop headers, at its pool.
func (r *request) rewrite(out *http.Request, injected http.Header) {
	// A pool dials one route, and would keep connections apart for each spelling of the host.
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", "upstream", r.URL.RawQuery
	if r.secure {
		out.URL.Scheme = "https"
	} else if r.ProtoMajor == 1 && r.URL.IsAbs() && !r.way.byName {
		// The server may be a proxy of the user's, which needs this form.
		out.URL.Opaque = r.URL.Scheme + "://" + r.Host + cmp.Or(r.URL.EscapedPath(), "/")
	}
	if out.Host == "" {
		out.Host = r.client.to.String()
	}
	for name, values := range injected {
		for sent := range out.Header {
			if sameHeader(sent, name) {
				delete(out.Header, sent)
			}
		}
		out.Header[name] = values
	}
}

// upgradesToHTTP is whether an upgrade could lead to further requests, which would pass unread. A client must do without it.
func upgradesToHTTP(protocols string) bool {
	for protocol := range strings.FieldsFuncSeq(strings.ToLower(protocols), func(r rune) bool { return r == ',' || isBlank(r) }) {
		if strings.HasPrefix(protocol, "h2") || strings.HasPrefix(protocol, "http") || strings.HasPrefix(protocol, "tls") {
			return true
		}
	}
	return false
}

// dialError is one that came before any header was sent.
type dialError struct{ error }

func (d dialError) Unwrap() error { return d.error }

// safeCause drops errors that may quote a server's reply, which could repeat an injected header.
func safeCause(err error) error {
	if early, ok := errors.AsType[dialError](err); ok {
		return early.error
	}
	if _, broken := errors.AsType[*net.OpError](err); broken || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled) {
		return errors.New("the connection ended before the server had replied")
	}
	return errors.New("the request's body or the server's reply is not valid HTTP")
}

const copyBufferSize = 32 << 10

var copyBufferPool = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

type copyBuffers struct{}

func (copyBuffers) Get() []byte       { return copyBufferPool.Get().(*[copyBufferSize]byte)[:] }
func (copyBuffers) Put(buffer []byte) { copyBufferPool.Put((*[copyBufferSize]byte)(buffer)) }
