package egress

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"time"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 30 * time.Second
	// keepAliveTimeout is longer than clients usually keep a connection, so that they are the ones to close it.
	keepAliveTimeout = 5 * time.Minute
	// The sandbox is near, so a small window costs no speed.
	clientWindow = 256 << 10
	frameSize    = 16 << 10
)

// silent keeps what sandboxes and their servers send out of the daemon's log.
var silent = log.New(io.Discard, "", 0)

type clientKey struct{}

// startHTTP2 starts the one server that reads every sandbox's HTTP/2.
func (e *Edge) startHTTP2() {
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler: http.HandlerFunc(e.serveStream), Protocols: protocols, DisableGeneralOptionsHandler: true, ErrorLog: silent,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: keepAliveTimeout,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 128, MaxReadFrameSize: frameSize,
			MaxReceiveBufferPerConnection: 2 * clientWindow, MaxReceiveBufferPerStream: clientWindow,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			return context.WithValue(ctx, clientKey{}, conn)
		},
	}
	e.handOver = &handOver{conns: make(chan net.Conn), closed: e.ctx.Done()}
	go func() { _ = server.Serve(e.handOver) }()
}

// serveHTTP2 gives the server a client, or TLS over it, and waits for its end.
func (e *Edge) serveHTTP2(c *client, conn net.Conn) {
	select {
	case e.handOver.conns <- conn:
	case <-c.ctx.Done():
	}
	<-c.ctx.Done()
}

func (e *Edge) serveStream(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(clientKey{}).(*client)
	if err := e.handle(&request{Request: r, client: c, stream: w}); err != nil {
		status, text := e.failure(c, err)
		http.Error(w, text, status)
	}
}

// ownHeaders are the sandbox's own business, though ReverseProxy would drop them.
var ownHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// forwardHTTP2 fails only before any reply has been written.
func (e *Edge) forwardHTTP2(r *request, injected http.Header) (failed error) {
	proxy := httputil.ReverseProxy{
		Transport: e.poolFor(r), BufferPool: copyBuffers{}, ErrorLog: silent,
		Rewrite: func(pair *httputil.ProxyRequest) {
			for _, name := range ownHeaders {
				if values, sent := r.Header[name]; sent {
					pair.Out.Header[name] = values
				}
			}
			if pair.Out.Body != nil {
				// ReverseProxy's wrapper cannot interrupt a read, so a reply could not end until the client sent more.
				pair.Out.Body = r.Body
			}
			r.rewrite(pair.Out, injected)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failed = safeCause(err) },
	}
	proxy.ModifyResponse = func(reply *http.Response) error {
		if _, typed := reply.Header["Content-Type"]; !typed {
			// Otherwise the server guesses one.
			r.stream.Header()["Content-Type"] = nil
		}
		// gRPC's errors are headers that end the stream, which a flush would leave open.
		if reply.ContentLength != 0 {
			proxy.FlushInterval = -1
		}
		r.keepRedirectInside(reply)
		return nil
	}
	proxy.ServeHTTP(r.stream, r.Request)
	return failed
}

// handOver is a listener of connections that were accepted elsewhere.
type handOver struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

func (h *handOver) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (*handOver) Close() error   { return nil }
func (*handOver) Addr() net.Addr { return &net.TCPAddr{} }
