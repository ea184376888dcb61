package egress

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

func (r *rig) ask(network string, query *dns.Msg) *dns.Msg {
	r.t.Helper()
	server := r.options.DNSPackets.LocalAddr()
	if network == "tcp" {
		server = r.options.DNSStreams.Addr()
	}
	reply, _, err := (&dns.Client{Net: network, Timeout: testPatience}).Exchange(query, server.String())
	harness.Must(r.t, err)
	return reply
}

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name+".", kind) }

// serveNames answers every query with one address, and passes the queries on.
func serveNames(t *testing.T, at, answer netip.Addr) (netip.AddrPort, chan *dns.Msg) {
	address, queries := netip.AddrPortFrom(at, 53), make(chan *dns.Msg, 100)
	packets := must(internet.ListenPacket("udp", address.String()))
	t.Cleanup(func() { _ = packets.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			queries <- query
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{must(dns.NewRR(query.Question[0].Name + " 0 A " + answer.String()))}
			_ = w.WriteMsg(reply)
		}))
	}()
	return address, queries
}

func TestARefusedNameNeverLeavesTheHost(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	shared := netpolicy.Layer{Rules: []netpolicy.Rule{{Name: "the deny list", Domains: []netpolicy.Domain{netpolicy.Domain("*.bad." + site.Name)}}}}
	r := newRig(t, netpolicy.Policy{Shared: shared, Own: onlyDomains(site.Name, "*."+site.Name)})
	for _, network := range []string{"udp", "tcp"} {
		if reply := r.ask(network, question(strings.ToUpper(site.Name), dns.TypeA)); len(reply.Answer) != 1 {
			t.Errorf("an allowed name got %v", reply)
		}
		for _, name := range []string{"leak.example", "x" + site.Name, site.Name + ".leak.example", `leak\.` + site.Name, `a\032b.bad.` + site.Name, "a.BAD." + site.Name} {
			for _, kind := range []uint16{dns.TypeA, dns.TypeTXT, dns.TypeNS, dns.TypeANY, dns.TypeHTTPS} {
				if reply := r.ask(network, question(name, kind)); reply.Rcode != dns.RcodeNameError || internet.WasAsked(strings.ToLower(name)) {
					t.Errorf("%s was forwarded, or got %v", name, reply)
				}
			}
		}
	}
	r.expectDenial("leak.example}  the default")
	expect(t, r.ask("udp", question("a.bad."+site.Name, dns.TypeA).SetEdns0(1232, false)).String(), "the deny list")
	if r.policy.Store(nil); r.ask("udp", question("unknown."+site.Name, dns.TypeA)).Rcode != dns.RcodeRefused {
		t.Error("a sender that is no sandbox was answered")
	}
}

func TestOnlyAQuerysNameAndTypeAreForwarded(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	server, queries := serveNames(t, site.IPv4, site.IPv4)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains("a.example"), Nameservers: []netip.AddrPort{server}})
	query := question("A.eXample", dns.TypeA).SetEdns0(4096, false)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("data")}}
	query.Extra = append(query.Extra, must(dns.NewRR("leak.example. TXT data")))
	query.Ns = []dns.RR{must(dns.NewRR("leak.example. TXT data"))}
	if reply := r.ask("udp", query); len(reply.Answer) != 1 || reply.Question[0].Name != "A.eXample." {
		t.Errorf("got %v", reply)
	}
	if sent := <-queries; sent.Question[0].Name != "a.example." || len(sent.Ns)+len(sent.Extra) != 1 || len(sent.IsEdns0().Option) > 0 {
		t.Errorf("forwarded %v", sent)
	}
	for _, kind := range []uint16{dns.TypeHTTPS, dns.TypeAXFR} {
		if reply := r.ask("udp", question("a.example", kind)); len(reply.Answer)+len(queries) > 0 {
			t.Errorf("got %v", reply)
		}
	}
}

func TestOwnNameserversGetAroundNoNetworkPolicy(t *testing.T) {
	t.Parallel()
	site, other := newSite(t, mirror), newSite(t, mirror)
	server, queries := serveNames(t, other.IPv4, other.IPv4)
	policy := netpolicy.Policy{Shared: onlyDomains(site.Name), Nameservers: []netip.AddrPort{server}}
	r := newRig(t, policy)
	if r.ask("udp", question(site.Name, dns.TypeA)); len(queries) > 0 {
		t.Error("a server that the policy refuses was asked")
	}
	r.expectDenial("spec.network.dnsServers")
	expect(t, must(r.Explain(t.Context(), &policy, Question{Protocol: netpolicy.TCP, Host: site.Name, Port: 443})).Rule, "spec.network.dnsServers")

	askable := addressRule("dns", true, other.IPv4)
	askable.Ports = []netpolicy.PortRange{{First: 53, Last: 53}}
	policy.Shared.Rules = append(policy.Shared.Rules, askable)
	r.change(&policy)
	expect(t, r.ask("udp", question(site.Name, dns.TypeA)).String(), other.IPv4.String())
	expect(t, fetch(r.client(other.IPv4, false), "GET", "http://"+site.Name), "200 "+site.IPv4.String())

	r.change(&netpolicy.Policy{Own: onlyDomains(site.Name), Nameservers: policy.Nameservers})
	expect(t, fetch(r.client(other.IPv4, false), "GET", "http://"+site.Name), "200 "+other.IPv4.String())
}

func TestALongAnswerIsCutForUDPAndWholeOverTCP(t *testing.T) {
	t.Parallel()
	var addresses []netip.Addr
	for i := range 60 {
		addresses = append(addresses, netip.AddrFrom4([4]byte{198, 18, 200, byte(i)}))
	}
	internet.Name("long.example", addresses...)
	r := newRig(t, netpolicy.Policy{})
	if !r.ask("udp", question("long.example", dns.TypeA)).Truncated || len(r.ask("tcp", question("long.example", dns.TypeA)).Answer) != len(addresses) {
		t.Error("the answer was lost")
	}
}

func TestOneSandboxCannotTakeEveryDNSConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, netpolicy.Policy{}, func(e *Edge) { e.limits.dnsStreams = newQuota("DNS connections", 1, 8) })
	var answered int
	for range 3 {
		conn, err := net.DialTCP("tcp", &net.TCPAddr{IP: secondSandbox.AsSlice()}, r.options.DNSStreams.Addr().(*net.TCPAddr))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = conn.Close() })
		if _, _, err := new(dns.Client).ExchangeWithConn(question("a.example", dns.TypeA), &dns.Conn{Conn: conn}); err == nil {
			answered++
		}
	}
	if r.ask("tcp", question("a.example", dns.TypeA)); answered != 1 {
		t.Errorf("%d connections were served", answered)
	}
}
