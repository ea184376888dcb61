package egress

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

func TestAFlowThatPassesByNameGoesWhereTheNameLeads(t *testing.T) {
	t.Parallel()
	site, other := newSite(t, mirror), newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)})
	for _, scheme := range []string{"http://", "https://"} {
		expect(t, fetch(r.client(other.IPv4, false), "GET", scheme+site.Name), "200 "+site.IPv4.String())
		expect(t, fetch(r.client(other.IPv6, false), "GET", scheme+site.Name), "200 ["+site.IPv6.String())
	}
	expect(t, fetch(r.client(site.IPv4, false), "GET", "http://"+other.Name), "403", "the default")
	expect(t, fetch(r.client(site.IPv4, false), "GET", "http://"+site.IPv4.String()), "403")
	expect(t, fetch(r.client(site.IPv4, false), "GET", "https://"+other.Name), "reset")
	r.expectDenial(":443 " + other.Name)
	if internet.WasAsked(other.Name) {
		t.Error("a refused name was looked up")
	}
}

func TestANameOpensNoAddressThatIsClosed(t *testing.T) {
	t.Parallel()
	public, own, denied, private := newSite(t, mirror), newSite(t, mirror), newSite(t, mirror), internet.NewPrivateSite(t)
	peer := newSite(t, mirror)
	private.Serve(t, 80, mirror)
	peers := addressRule("peers", true, peer.IPv4)
	peers.Peers = true
	r := newRig(t, netpolicy.Policy{
		Host:   netpolicy.Host{Subnets: []netip.Prefix{netip.PrefixFrom(peer.IPv4, 32)}, IsOwn: func(address netip.Addr) bool { return address == own.IPv4 }},
		Shared: netpolicy.Layer{Rules: []netpolicy.Rule{addressRule("a denied CIDR", false, denied.IPv4), peers}},
		Own:    onlyDomains("*." + public.Name),
	})
	for label, c := range map[string]struct {
		address netip.Addr
		rule    string
	}{
		"private": {private.IPv4, "--open-ranges"}, "private6": {private.IPv6, "--open-ranges"}, "own": {own.IPv4, netpolicy.RuleHost},
		"denied": {denied.IPv4, "a denied CIDR"}, "peer": {peer.IPv4, netpolicy.RulePeers},
	} {
		internet.Name(label+"."+public.Name, c.address)
		expect(t, fetch(r.client(public.IPv4, false), "GET", "http://"+label+"."+public.Name), "403", c.rule)
		expect(t, fetch(r.client(public.IPv4, false), "GET", "https://"+label+"."+public.Name), "reset")
	}
	internet.Name("both."+public.Name, private.IPv4, public.IPv4)
	expect(t, fetch(r.client(own.IPv6, false), "GET", "http://both."+public.Name), "200 "+public.IPv4.String())
	explained := must(r.Explain(t.Context(), r.policy.Load(), Question{Protocol: netpolicy.TCP, Host: "Both." + public.Name + ".", Port: 80}))
	if !explained.Allowed || len(explained.Addresses) != 2 || explained.Addresses[0].Rule != netpolicy.RulePrivate {
		t.Errorf("explained as %+v", explained)
	}
}

// slicing sends its first write as records of a few bytes, each in a segment of its own.
type slicing struct {
	net.Conn
	done bool
}

func (s *slicing) Write(data []byte) (int, error) {
	if s.done {
		return s.Conn.Write(data)
	}
	s.done = true
	for rest := data[recordHeader:]; len(rest) > 0; {
		size := min(3, len(rest))
		if _, err := s.Conn.Write(append([]byte{data[0], data[1], data[2], 0, byte(size)}, rest[:size]...)); err != nil {
			return 0, err
		}
		rest = rest[size:]
	}
	return len(data), nil
}

func denyingDomain(name string) netpolicy.Policy {
	return netpolicy.Policy{Shared: netpolicy.Layer{Rules: []netpolicy.Rule{{Name: "the deny list", Domains: []netpolicy.Domain{netpolicy.Domain(name)}}}}}
}

func TestANameIsReadHoweverSlowlyOrBrokenlyItComes(t *testing.T) {
	t.Parallel()
	site := newSite(t, mirror)
	r := newRig(t, denyingDomain("bad."+site.Name))
	for name, allowed := range map[string]bool{site.Name: true, "bad." + site.Name: false} {
		late, slow := r.dial(site.IPv4, 443), r.dial(site.IPv4, 80)
		_, _ = io.WriteString(slow, "GE")
		time.Sleep(2 * patience)
		for _, conn := range []net.Conn{&slicing{Conn: r.dial(site.IPv4, 443)}, late} {
			if err := tls.Client(conn, r.trust(name)).Handshake(); (err == nil) != allowed {
				t.Errorf("%s: %v", name, err)
			}
		}
		expect(t, say(slow, "T / HTTP/1.1\r\nHost: "+name+"\r\n\r\n"), map[bool]string{true: "200", false: "403"}[allowed])
	}
	behindAlert := r.dial(site.IPv4, 443)
	_, _ = behindAlert.Write([]byte{alertRecord, 3, 1, 0, 2, 1, 90})
	expectCut(t, behindAlert)
}

func TestAFlowWithoutANameIsJudgedByItsAddress(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	serveRaw(listenAt(t, site.IPv4, 7), echo)
	for _, port := range []uint16{22, 2222} {
		serveRaw(listenAt(t, site.IPv4, port), func(conn net.Conn) {
			_, _ = io.WriteString(conn, "welcome\n")
			echo(conn)
		})
	}
	r := newRig(t, denyingDomain("bad.example"))
	for _, port := range []uint16{22, 2222} {
		conn := r.dial(site.IPv4, port)
		expectRead(t, conn, "welcome\n")
		expectEcho(t, conn, "SSH-2.0-client\r\n")
	}
	for _, text := range []string{"ping", "GET key\r\n", "\x00\x00\x00\x08"} {
		conn := r.dial(site.IPv4, 7)
		expectEcho(t, conn, text)
		expectEcho(t, conn, text)
	}
	r.change(&netpolicy.Policy{Own: onlyDomains(site.Name)})
	silentOne, talker := r.dial(site.IPv4, 22), r.dial(site.IPv4, 7)
	_, _ = io.WriteString(talker, "hello\n")
	expectCut(t, talker)
	expectCut(t, silentOne)
	r.expectDenial(":22 }  the default")
}

func TestATunnelCarriesBulkAndEachSidesEnd(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	serveRaw(listenAt(t, site.IPv4, 7), func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	})
	r := newRig(t, denyingDomain("bad.example"))
	sent := make([]byte, 8<<20)
	_, _ = rand.Read(sent[1:])
	conn := r.dial(site.IPv4, 7)
	must(conn.Write(sent[:4<<20]))
	time.Sleep(bulkSpell + patience)
	must(conn.Write(sent[4<<20:]))
	harness.Must(t, conn.CloseWrite())
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
	r.awaitNothingHeld()
}

func TestRecheckCutsWhatIsNowForbiddenAndNothingElse(t *testing.T) {
	t.Parallel()
	kept, dropped, opened := newSite(t, mirror), newSite(t, mirror), newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(kept.Name, dropped.Name, opened.Name)})
	get := func(site harness.Site) string { return "GET / HTTP/1.1\r\nHost: " + site.Name + "\r\n\r\n" }
	conns := map[harness.Site][]net.Conn{}
	for _, site := range []harness.Site{kept, dropped, opened} {
		conns[site] = []net.Conn{tls.Client(r.dial(site.IPv4, 443), r.trust(site.Name)), r.dial(site.IPv4, 80)}
		for _, conn := range conns[site] {
			expect(t, say(conn, get(site)), "200")
		}
	}
	r.change(&netpolicy.Policy{Own: onlyDomains(kept.Name, opened.Name), Inject: []netpolicy.Injection{injecting(opened.Name, "value")}})
	for _, conn := range append(conns[dropped], conns[opened][0]) {
		expectCut(t, conn)
	}
	for _, conn := range conns[kept] {
		expect(t, say(conn, get(kept)), "200")
	}
	r.change(nil)
	for _, conn := range conns[kept] {
		expectCut(t, conn)
	}
	r.awaitNothingHeld()
}

func TestOneSandboxsSocketsLeaveRoomForAnothers(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	serveRaw(listenAt(t, site.IPv4, 7), echo)
	r := newRig(t, denyingDomain("bad.example"), func(e *Edge) { e.limits.sockets = newQuota("proxied sockets", 4, 16) })
	for range 2 {
		expectEcho(t, r.dial(site.IPv4, 7), "hello\n")
	}
	expectCut(t, r.dial(site.IPv4, 7))
	r.expectDenial("may have 4 proxied sockets")
	r.from = secondSandbox
	expectEcho(t, r.dial(site.IPv4, 7), "hello\n")
}

// Python connects and then loads its roots, which takes seconds when many threads do so at once.
func TestAClientThatIsSlowToStartTLSIsWaitedFor(t *testing.T) {
	t.Parallel()
	site := newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)}, func(e *Edge) { e.limits.silence = 0 })
	slow := r.dial(site.IPv4, 443)
	for range 2 {
		expectCut(t, r.dial(site.IPv4, 2222))
	}
	harness.Must(t, tls.Client(slow, r.trust(site.Name)).Handshake())
}
