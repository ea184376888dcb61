// Package resolver answers sandboxes' DNS queries by asking the host's own name
// servers from the host, so that one on loopback or in a private range works.
// It is not offered to other programs.
package resolver

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"coppice.dev/coppice/hostdriver"
)

const (
	hostConfig      = "/etc/resolv.conf"
	upstreamTimeout = 2 * time.Second
	// One sandbox's flood must leave descriptors and memory for the rest.
	maxQueriesPerSandbox = 64
	maxTCPConnections    = 1024
)

// Forwarder is a running resolver.
type Forwarder struct {
	udp net.PacketConn
	tcp net.Listener

	mu       sync.Mutex
	inFlight map[string]int
}

// Serve answers on both sockets until Close.
func Serve(udp net.PacketConn, tcp net.Listener) *Forwarder {
	f := &Forwarder{udp: udp, tcp: tcp, inFlight: map[string]int{}}
	for _, server := range []*dns.Server{
		{PacketConn: udp, Handler: f, UDPSize: dns.DefaultMsgSize},
		{Listener: netutil.LimitListener(tcp, maxTCPConnections), Handler: f},
	} {
		// It returns only when Close closes its socket.
		go func() { _ = server.ActivateAndServe() }()
	}
	return f
}

// Close stops answering.
func (f *Forwarder) Close() error {
	return errors.Join(f.udp.Close(), f.tcp.Close())
}

// ServeDNS forwards one query.
func (f *Forwarder) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	sandbox, _, _ := net.SplitHostPort(w.RemoteAddr().String())
	defer f.count(sandbox, -1)
	reply := new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	if f.count(sandbox, +1) <= maxQueriesPerSandbox && isLookup(query) {
		reply = forward(w.RemoteAddr().Network(), query)
	}
	reply.Compress = true
	_ = w.WriteMsg(reply)
}

// isLookup keeps out updates and zone transfers, which a server may allow because they come from the host.
func isLookup(query *dns.Msg) bool {
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return false
	}
	kind := query.Question[0].Qtype
	return kind != dns.TypeAXFR && kind != dns.TypeIXFR
}

func (f *Forwarder) count(sandbox string, change int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	count := f.inFlight[sandbox] + change
	f.inFlight[sandbox] = count
	if count == 0 {
		delete(f.inFlight, sandbox)
	}
	return count
}

func forward(network string, query *dns.Msg) *dns.Msg {
	failure := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	// Read each time, since a laptop's name servers change with its network.
	config, err := dns.ClientConfigFromFile(hostConfig)
	if err != nil {
		return failure
	}
	client := dns.Client{Net: network, Timeout: upstreamTimeout}
	for _, server := range config.Servers {
		reply, _, err := client.Exchange(query, net.JoinHostPort(server, config.Port))
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			return reply
		}
	}
	return failure
}

// Check looks for a name server to forward to.
func Check() hostdriver.Check {
	config, err := dns.ClientConfigFromFile(hostConfig)
	if err == nil && len(config.Servers) == 0 {
		err = errors.New("the host has none, so sandboxes cannot look up names")
	}
	return hostdriver.NewCheck("name servers", err, "add a nameserver line to "+hostConfig).AsAdvice()
}
