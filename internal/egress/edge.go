// Package egress serves what sandboxes send to the daemon: DNS queries, and the TCP flows that a
// firewall cannot decide or must not let out unread. It is not offered to other programs.
package egress

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"coppice.dev/coppice/internal/authority"
	"coppice.dev/coppice/internal/netpolicy"
)

// Subject is a sandbox with the rules that hold for it now.
type Subject struct {
	UID, Namespace string
	Policy         *netpolicy.Policy
}

// Denial is a flow, a request or a query that was refused. Its text may come from the sandbox.
type Denial struct {
	// Flow.To is not valid for a DNS query.
	Flow netpolicy.Flow
	// Request is the method and the path, without the query, if an HTTP rule decided.
	Request string
	Rule    string
}

// Options are what an Edge is made of. All are required.
type Options struct {
	// These are a driver's hostdriver.Sockets.
	DNSPackets           net.PacketConn
	DNSStreams, Diverted net.Listener
	// Nameserver is the address at which sandboxes reach the resolver and the credential proxy.
	Nameserver netip.Addr
	// SubjectAt finds the sandbox that has an address. It is quick, but waits within ctx for one that is being adopted.
	SubjectAt func(ctx context.Context, address netip.Addr) (Subject, bool)
	// Secret returns a secret's present value, or secretref.ErrNotFound.
	Secret func(ctx context.Context, namespace, name string) (string, error)
	// Authority signs the certificates that sandboxes see where requests are read.
	Authority *authority.Authority
	// TokenKey is the secret from which the credential proxy's tokens are derived.
	TokenKey []byte
	// Denied must not block.
	Denied func(uid string, denial Denial)
}

// adoptionTimeout bounds the wait for a sandbox that a new daemon has yet to adopt.
const adoptionTimeout = 10 * time.Second

// Edge is a running resolver and proxy.
type Edge struct {
	options Options
	// ctx ends with Close.
	ctx    context.Context
	cancel context.CancelFunc
	// clients counts the goroutines that own a socket from a sandbox.
	clients sync.WaitGroup

	limits       limits
	watches      watches
	answers      answers
	pools        pools
	certificates certificates
	handOver     *handOver
}

// sender is where something came from. The UID tells a sandbox from the next one at its address.
type sender struct {
	uid     string
	address netip.Addr
}

// Serve answers on the sockets until Close.
func Serve(options Options) *Edge {
	e := newEdge(options)
	e.start()
	return e
}

func newEdge(options Options) *Edge {
	e := &Edge{options: options, limits: newLimits()}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

func (e *Edge) start() {
	e.serveDNS()
	e.startHTTP2()
	if e.options.Diverted != nil {
		e.clients.Go(e.acceptDiverted)
	}
}

// subjectAt is SubjectAt with a bounded wait.
func (e *Edge) subjectAt(ctx context.Context, address netip.Addr) (Subject, bool) {
	ctx, cancel := context.WithTimeout(ctx, adoptionTimeout)
	defer cancel()
	subject, found := e.options.SubjectAt(ctx, address)
	return subject, found && subject.Policy != nil
}

// subjectOf gives the present rules of a sandbox that has been found before, and so needs no wait, unless it is gone.
func (e *Edge) subjectOf(ctx context.Context, from sender) (Subject, bool) {
	subject, found := e.options.SubjectAt(ctx, from.address)
	return subject, found && subject.Policy != nil && subject.UID == from.uid
}

// Close ends every flow and closes the sockets.
func (e *Edge) Close() {
	e.cancel()
	_ = e.options.DNSPackets.Close()
	_ = e.options.DNSStreams.Close()
	if e.options.Diverted != nil {
		_ = e.options.Diverted.Close()
	}
	for _, w := range e.watches.of(nil) {
		w.cut()
	}
	e.clients.Wait()
}

func addressOf(address net.Addr) netip.AddrPort {
	known, ok := address.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(known.AddrPort().Addr().Unmap().WithZone(""), known.AddrPort().Port())
}
