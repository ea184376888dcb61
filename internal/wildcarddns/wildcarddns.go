// Package wildcarddns answers for one domain and every name beneath it, with fixed addresses.
// It asks no other server. It is not offered to other programs.
package wildcarddns

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

const (
	// MaxAddresses keeps every answer within the 512 bytes of plain DNS.
	MaxAddresses = 8

	ttlSeconds        = 60
	maxTCPConnections = 256
	// maxGrowth bounds a UDP reply as a multiple of its query, whose source may be forged.
	maxGrowth = 3
	// ednsBytes is the largest query that is read.
	ednsBytes = 1232
)

// Server holds its sockets from Listen to Close.
type Server struct {
	zone      string
	addresses []netip.Addr
	udp       net.PacketConn
	tcp       net.Listener
}

// Listen opens a UDP and a TCP socket at one address.
func Listen(address, domain string, answers []netip.Addr) (*Server, error) {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenPacket("udp", tcp.Addr().String())
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	return &Server{zone: dns.CanonicalName(domain), addresses: answers, udp: udp, tcp: tcp}, nil
}

// Addr is where it listens.
func (s *Server) Addr() net.Addr { return s.udp.LocalAddr() }

// Start answers until ctx ends or a socket fails.
func (s *Server) Start(ctx context.Context) error {
	failed := make(chan error, 2)
	for _, server := range []*dns.Server{
		{PacketConn: s.udp, Handler: s, UDPSize: ednsBytes},
		{Listener: netutil.LimitListener(s.tcp, maxTCPConnections), Handler: s},
	} {
		go func() { failed <- server.ActivateAndServe() }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// Close closes the sockets.
func (s *Server) Close() error { return errors.Join(s.udp.Close(), s.tcp.Close()) }

// ServeDNS answers one query.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := s.answer(query)
	reply.Compress, query.Compress = true, true
	if edns := query.IsEdns0(); edns != nil {
		if reply.SetEdns0(ednsBytes, false); edns.Version() != 0 {
			reply.Rcode, reply.Answer, reply.Ns = dns.RcodeBadVers, nil, nil
		}
	}
	if w.LocalAddr().Network() == "udp" && reply.Len() > min(maxGrowth*query.Len(), dns.MinMsgSize) {
		reply.Truncated, reply.Answer, reply.Ns = true, nil, nil
	}
	_ = w.WriteMsg(reply)
}

func (s *Server) answer(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return reply
	}
	asked := query.Question[0]
	if asked.Qclass != dns.ClassINET || !dns.IsSubDomain(s.zone, asked.Name) || asked.Qtype == dns.TypeAXFR || asked.Qtype == dns.TypeIXFR {
		return reply
	}
	reply.Rcode, reply.Authoritative = dns.RcodeSuccess, true
	// The zone as the query spells it, so that it compresses whatever the case.
	labels := dns.Split(asked.Name)
	zone := asked.Name[labels[len(labels)-dns.CountLabel(s.zone)]:]
	header := func(name string, kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttlSeconds}
	}
	const hour = 3600
	start := &dns.SOA{Hdr: header(zone, dns.TypeSOA), Ns: zone, Mbox: zone, Serial: 1, Refresh: hour, Retry: hour, Expire: 24 * hour, Minttl: ttlSeconds}
	for _, address := range s.addresses {
		if asked.Qtype == dns.TypeA && address.Is4() {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header(asked.Name, dns.TypeA), A: address.AsSlice()})
		} else if asked.Qtype == dns.TypeAAAA && address.Is6() {
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header(asked.Name, dns.TypeAAAA), AAAA: address.AsSlice()})
		}
	}
	switch {
	case asked.Name == zone && asked.Qtype == dns.TypeSOA:
		reply.Answer = []dns.RR{start}
	case asked.Name == zone && asked.Qtype == dns.TypeNS:
		reply.Answer = []dns.RR{&dns.NS{Hdr: header(zone, dns.TypeNS), Ns: zone}}
	case asked.Qtype == dns.TypeANY:
		// RFC 8482's small answer: an empty one would say that the name has no address.
		reply.Answer = []dns.RR{&dns.HINFO{Hdr: header(asked.Name, dns.TypeHINFO), Cpu: "RFC8482"}}
	case len(reply.Answer) == 0:
		reply.Ns = []dns.RR{start}
	}
	return reply
}
