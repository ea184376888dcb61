package wildcarddns

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func serve(t *testing.T, answers ...netip.Addr) string {
	server, err := Listen("127.0.0.1:0", "boxes.test", answers)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Start(t.Context()) }()
	return server.Addr().String()
}

func ask(t *testing.T, network, address string, query *dns.Msg) *dns.Msg {
	t.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(query, address)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func TestOnlyTheDomainIsAnswered(t *testing.T) {
	address := serve(t, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"))
	for _, c := range []struct {
		name string
		kind uint16
		// want is in the answer or the authority section. Without it the query is refused.
		want string
	}{
		{"8000-id.boxes.test.", dns.TypeA, "8000-id.boxes.test.\t60\tIN\tA\t192.0.2.1"},
		{"A.b.BoXeS.TeSt.", dns.TypeAAAA, "A.b.BoXeS.TeSt.\t60\tIN\tAAAA\t2001:db8::1"},
		{"boxes.test.", dns.TypeA, "192.0.2.1"},
		{"boxes.test.", dns.TypeNS, "NS\tboxes.test."},
		{"Boxes.test.", dns.TypeSOA, "SOA"},
		{"a.boxes.test.", dns.TypeHTTPS, "\nboxes.test.\t60\tIN\tSOA"},
		{"a.boxes.test.", dns.TypeANY, "RFC8482"},
		{"boxes.test.", dns.TypeAXFR, ""},
		{"myboxes.test.", dns.TypeA, ""},
		{`a\.boxes.test.`, dns.TypeA, ""},
		{"boxes.test.example.", dns.TypeA, ""},
		{"test.", dns.TypeNS, ""},
		{".", dns.TypeNS, ""},
	} {
		for _, network := range []string{"udp", "tcp"} {
			reply := ask(t, network, address, new(dns.Msg).SetQuestion(c.name, c.kind).SetEdns0(4096, true))
			refused := reply.Rcode == dns.RcodeRefused && len(reply.Answer)+len(reply.Ns) == 0
			if refused != (c.want == "") || reply.Authoritative == refused || reply.RecursionAvailable || !strings.Contains(reply.String(), c.want) {
				t.Errorf("over %s:\n%s", network, reply)
			}
		}
	}
}

func TestAnAnswerMuchLargerThanItsQueryNeedsTCP(t *testing.T) {
	var answers []netip.Addr
	for i := range MaxAddresses {
		answers = append(answers, netip.AddrFrom16([16]byte{0xfd, 15: byte(i)}))
	}
	address, query := serve(t, answers...), new(dns.Msg).SetQuestion("boxes.test.", dns.TypeAAAA)
	if reply := ask(t, "udp", address, query); !reply.Truncated || len(reply.Answer) > 0 {
		t.Errorf("over UDP:\n%s", reply)
	}
	if reply := ask(t, "tcp", address, query); len(reply.Answer) != MaxAddresses {
		t.Errorf("over TCP:\n%s", reply)
	}
}
