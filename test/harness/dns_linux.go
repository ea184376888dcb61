package harness

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// Resolver is the address in the resolv.conf that hack/isolate provides.
const Resolver = "127.0.0.1:53"

// ServeDNS is the machine's resolver, over UDP and TCP, until the test ends.
// It maps lower-case names to their IPv4 and IPv6 addresses; no other name exists.
func ServeDNS(t testing.TB, names map[string][]string) {
	t.Helper()
	if err := Isolated(); err != nil {
		t.Fatal(err)
	}
	packets, err := net.ListenPacket("udp", Resolver)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = packets.Close() })
	streams, err := net.Listen("tcp", Resolver)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = streams.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, zone(names)) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, zone(names)) }()
}

type zone map[string][]string

func (z zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	question := query.Question[0]
	addresses, known := z[strings.TrimSuffix(strings.ToLower(question.Name), ".")]
	if !known {
		reply.Rcode = dns.RcodeNameError
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	for _, text := range addresses {
		switch address := netip.MustParseAddr(text); {
		case address.Is4() && question.Qtype == dns.TypeA:
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
		case address.Is6() && question.Qtype == dns.TypeAAAA:
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	_ = w.WriteMsg(reply)
}
