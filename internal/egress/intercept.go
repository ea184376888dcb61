package egress

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	"coppice.dev/coppice/internal/authority"
)

const (
	maxCertificates     = 1024
	certificateLifetime = 7 * 24 * time.Hour
)

// openTLS answers for a domain in its server's place, and reads the requests.
func (e *Edge) openTLS(c *client, subject Subject, way way) error {
	w := &watch{from: c.from, policy: subject.Policy, holds: way.holds, cut: c.abort}
	if err := e.keep(w); err != nil {
		return err
	}
	defer e.watches.remove(w)
	ctx, cancel := context.WithTimeout(c.ctx, handshakeTimeout)
	defer cancel()
	var conn *tls.Conn
	if err := e.limits.handshakes.pass(ctx, c.from.uid, func() error {
		certificate, err := e.certificates.get(e.options.Authority, c.name)
		if err != nil {
			return err
		}
		conn = tls.Server(c, &tls.Config{Certificates: []tls.Certificate{*certificate}, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true})
		return conn.HandshakeContext(ctx)
	}); err != nil {
		return refuse(c.flow(), "HTTP rules or injected headers apply to this domain, and the client did not finish TLS with the proxy: "+
			"it must speak HTTP and trust the host's CA, or use the credential proxy")
	}
	if conn.ConnectionState().NegotiatedProtocol == "h2" {
		e.serveHTTP2(c, conn)
	} else {
		e.serveHTTP1(c, conn)
	}
	return nil
}

// certificates each have one name, so that no client uses a connection for two.
type certificates struct {
	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

func (c *certificates) get(issuer *authority.Authority, name string) (*tls.Certificate, error) {
	c.mu.Lock()
	certificate := c.issued[name]
	c.mu.Unlock()
	if certificate != nil && time.Until(certificate.Leaf.NotAfter) > certificateLifetime/2 {
		return certificate, nil
	}
	certificate, err := issuer.Issue(certificateLifetime, name)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	makeRoom(c.issued, maxCertificates)
	put(&c.issued, name, certificate)
	return certificate, nil
}
