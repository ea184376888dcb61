package firewall

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

// stories are the cases that take several steps. Each begins with no policies.
var stories = []struct {
	name string
	run  func(*world, *testing.T)
}{
	{"a change cuts the open flows that it forbids or diverts, and no others", (*world).changesCutFlows},
	{"a change cuts flows without ports too", (*world).changesCutOtherProtocols},
	{"a policy that is refused leaves the old rules and their flows", (*world).refusalsChangeNothing},
	{"flows to the daemon outlast a change, but no query outlasts denying all", (*world).daemonsFlowsFollowChanges},
	{"a link that has gone is passed over, and leaves no way in to its address", (*world).linksLeaveNothing},
	{"a bandwidth limit holds for direct and diverted flows", (*world).limitsHold},
	{"a shared filter changes for all its links, and lasts until the last goes", (*world).filtersAreShared},
	{"no packet slips through while rules change", (*world).changesAreAtomic},
	{"rules hold from a new link's first packet", (*world).rulesHoldAtOnce},
	{"a forged source goes nowhere", (*world).forgeriesGoNowhere},
	{"a published port is reached from outside, and only that", (*world).portsArePublished},
	{"only diversion leads to the daemon's sockets", (*world).socketsAreClosed},
	{"a refusal is prompt, and counted for its instance", (*world).denialsAreCounted},
	{"policies outlast the driver", (*world).policiesOutlastTheDriver},
}

// across opens flows, makes a change, and requires that the kept ones go on and that the cut ones carry nothing either way.
func (w *world) across(t *testing.T, kept, cut []flow, change func()) {
	t.Helper()
	w.acrossAny(t, all(direct, kept), all(direct, cut), change)
}

// acrossAny also takes flows that end at the daemon's sockets.
func (w *world) acrossAny(t *testing.T, kept, cut []expectation, change func()) {
	t.Helper()
	type held struct {
		expectation
		kept, inward bool
		client       *client
		far          arrival
	}
	var open []*held
	for _, f := range kept {
		open = append(open, &held{expectation: f, kept: true})
	}
	// Each direction has a flow of its own, since the refusal of one packet could end the flow and hide the other's leak.
	for _, f := range cut {
		open = append(open, &held{expectation: f})
		// The host may always send to an instance.
		if f.want == direct {
			open = append(open, &held{expectation: f, inward: true})
		}
	}
	for _, h := range open {
		w.serve(t, h.flow)
	}
	each(open, func(h *held) { h.client, h.far = w.open(t, h.expectation) })
	open = slices.DeleteFunc(open, func(h *held) bool { return h.client == nil })
	defer each(open, func(h *held) { _ = h.client.Close() })
	change()
	each(open, func(h *held) {
		switch {
		case h.kept:
			// The far end speaks first, because a datagram from the near one would make a lost state again.
			k := w.newToken()
			if _, arrived := w.await(k, func() { h.far.reply(k) }); !arrived {
				t.Errorf("the open flow %s should have gone on, and carries nothing back", h.flow)
			} else if _, err := h.client.exchange(); err != nil {
				t.Errorf("the open flow %s should have gone on: %v", h.flow, err)
			}
		case h.inward:
			h.far.reply(w.forbid(t, "a reply in the open flow "+h.String()))
		default:
			h.client.send(w.forbid(t, "the open flow "+h.String()))
		}
	})
	w.settle(t)
}

// both is TCP and UDP to each destination.
func (w *world) both(t *testing.T, destinations ...string) (flows []flow) {
	for _, to := range destinations {
		flows = append(flows, w.flowsOf(t, "tcp "+to+", udp "+to)...)
	}
	return flows
}

func (w *world) changesCutFlows(t *testing.T) {
	const withPeers = "allow peer stranger"
	for _, c := range []struct {
		name                string
		before, after, peer rules
		kept, cut           string
	}{
		{name: "a first filter", before: rules{unfiltered: true}, after: rules{own: "deny far"}, kept: "site:80 peer>far:80 host>self:80", cut: "far:80"},
		{name: "a port", before: rules{own: "deny far"}, after: rules{own: "deny 81"}, kept: "site:80 site:82", cut: "site:81"},
		{name: "a domain", before: rules{unfiltered: true}, after: rules{own: "allow site; allow a.example; default-deny"}, kept: "site:443 host>self:80", cut: "far:443"},
		{name: "a peer", before: rules{shared: withPeers}, after: rules{shared: "allow stranger"}, kept: "stranger:80 site:80", cut: "peer:80"},
		{name: "no filter", before: rules{shared: withPeers, opened: "10.1.0.0/16 fd00:1::/64"}, after: rules{unfiltered: true}, kept: "site:80", cut: "peer:80 office:80"},
		{name: "denying all", before: rules{shared: withPeers}, after: rules{denyAll: true}, peer: rules{shared: "allow self"}, kept: "host>self:80 peer>site:80", cut: "site:80 peer:80 peer>self:80"},
		{name: "own rules and a peer's flows", before: rules{shared: withPeers}, after: rules{shared: "default-deny"}, peer: rules{shared: "allow 80 self"}, kept: "peer>self:80", cut: "peer:81"},
	} {
		t.Run(c.name, func(t *testing.T) {
			w.setAll(t, policies{"self": w.compile(t, c.before), "peer": w.compile(t, c.peer)})
			w.across(t, w.both(t, strings.Fields(c.kept)...), w.both(t, strings.Fields(c.cut)...), func() { w.set(t, policies{"self": w.compile(t, c.after)}) })
		})
	}
}

func (w *world) changesCutOtherProtocols(t *testing.T) {
	w.across(t, w.flowsOf(t, "other site"), w.flowsOf(t, "other far"), func() { w.set(t, policies{"self": w.compile(t, rules{own: "deny far"})}) })
}

func (w *world) refusalsChangeNothing(t *testing.T) {
	taken := hostdriver.Publication{Protocol: netpolicy.TCP, HostPort: 20090, Port: 80}
	w.set(t, policies{"self": w.compile(t, rules{own: "deny far"}), "peer": {Published: []hostdriver.Publication{taken}}})
	w.across(t, w.both(t, "site:80"), nil, func() {
		for _, wrong := range []hostdriver.Publication{taken, {Protocol: netpolicy.ICMP, HostPort: 20091, Port: 80}} {
			link := w.instances["self"].link
			link.Policy = w.compile(t, rules{own: "deny site"})
			link.Policy.Published = []hostdriver.Publication{wrong}
			if err := w.driver.Network().SetPolicy(t.Context(), link); err == nil || !strings.Contains(err.Error(), fmt.Sprint(wrong.HostPort)) {
				t.Errorf("%+v should be refused by its port, and gave %v", wrong, err)
			}
			w.expect(t, outcomes{direct: "tcp site:81, udp site:81", refused: "tcp far:80, udp far:80"})
		}
	})
}

func (w *world) daemonsFlowsFollowChanges(t *testing.T) {
	w.set(t, policies{"self": w.compile(t, rules{own: "allow site; allow a.example; default-deny"})})
	kept := w.expectations(t, outcomes{proxied: "tcp far:443, tcp gateway:80", resolved: toResolver})
	w.acrossAny(t, kept, all(direct, w.both(t, "site:80")), func() { w.set(t, policies{"self": w.compile(t, rules{own: "allow a.example; default-deny"})}) })
	w.acrossAny(t, nil, w.expectations(t, outcomes{resolved: toResolver}), func() { w.set(t, policies{"self": {DenyAll: true}}) })
}

func (w *world) linksLeaveNothing(t *testing.T) {
	self, network := w.instances["self"], w.driver.Network()
	var far []arrival
	for _, e := range w.expectations(t, outcomes{direct: "udp site:80"}) {
		w.serve(t, e.flow)
		if c, a := w.open(t, e); c != nil {
			defer func() { _ = c.Close() }()
			far = append(far, a)
		}
	}
	harness.Must(t, network.Detach(t.Context(), self.link.ID))
	w.set(t, policies{"self": {DenyAll: true}, "peer": w.compile(t, rules{own: "deny far"})})
	self.link.Policy = hostdriver.Policy{}
	_, err := network.Attach(t.Context(), self.link)
	harness.Must(t, err)
	w.expect(t, outcomes{direct: "udp site:81, tcp peer>site:80", refused: "tcp peer>far:80"})
	for _, a := range far {
		a.reply(w.forbid(t, "a reply to the address's last link"))
	}
	w.settle(t)
}

// limitsHold sets no lower bound on speed, which a busy machine could miss.
func (w *world) limitsHold(t *testing.T) {
	// A limiter may let some of it through as a burst.
	const rate, size, least = 8_000_000, 300_000, 150 * time.Millisecond
	policy := w.compile(t, rules{own: "allow site; allow a.example; default-deny"})
	policy.Upload, policy.Download = rate, rate
	w.set(t, policies{"self": policy})
	w.expect(t, outcomes{direct: "udp site:80, icmp site," + fromHost, resolved: toResolver, refused: "udp far:80, tcp office:80"})
	for _, e := range w.expectations(t, outcomes{direct: "tcp6 site:80", proxied: "tcp4 far:80"}) {
		w.serve(t, e.flow)
		c, far := w.open(t, e)
		if c == nil {
			continue
		}
		senders := map[string]net.Conn{"upload": c, "download": far.stream}
		each([]string{"upload", "download"}, func(direction string) {
			k, began := w.newToken(), time.Now()
			_ = senders[direction].SetWriteDeadline(began.Add(patience))
			_, _ = senders[direction].Write(append(make([]byte, size), k.bytes()...))
			if _, arrived := w.await(k, func() {}); !arrived || time.Since(began) < least {
				t.Errorf("0.3 seconds' %s in %s took %v, and arrived: %t", direction, e.flow, time.Since(began), arrived)
			}
		})
		_ = c.Close()
	}
}

func (w *world) filtersAreShared(t *testing.T) {
	first := w.compile(t, rules{shared: "allow site far; default-deny"})
	version := func(shared string) hostdriver.Policy {
		policy := w.compile(t, rules{shared: shared})
		policy.Filter.ID = first.Filter.ID
		return policy
	}
	w.set(t, policies{"self": first, "peer": first})
	second := version("allow site first; default-deny")
	w.across(t, w.both(t, "site:80", "peer>site:80", "stranger>far:80"), w.both(t, "far:80", "peer>far:80"), func() {
		w.set(t, policies{"self": second, "peer": second})
	})
	w.expect(t, outcomes{direct: "tcp first:80, tcp peer>first:80", refused: "tcp far:80, tcp peer>far:80"})

	third := version("allow last; allow 443 a.example; default-deny")
	w.set(t, policies{"self": third, "peer": third})
	w.expect(t, outcomes{direct: "tcp last:80, tcp peer>last:80", proxied: "tcp far:443, tcp peer>far:443, tcp peer>gateway:80", refused: "tcp site:80, tcp peer>site:80"})

	w.set(t, policies{"self": {}})
	w.expect(t, outcomes{direct: "tcp site:80, tcp far:443, tcp peer>last:80", proxied: "tcp peer>far:443", refused: "tcp peer>site:80"})

	w.set(t, policies{"peer": {}})
	w.set(t, policies{"stranger": version("allow far; default-deny")})
	w.expect(t, outcomes{direct: "tcp stranger>far:443, tcp peer>site:80", refused: "tcp stranger>last:80, tcp stranger>site:443, tcp stranger>gateway:80"})
}

// spray sends forbidden datagrams from "self" while f runs, whether or not it has a link.
func (w *world) spray(t *testing.T, list string, f func()) {
	flows, tokens := w.flowsOf(t, list), []token{}
	for _, f := range flows {
		w.serve(t, f)
		tokens = append(tokens, w.forbid(t, f.String()))
	}
	var conn *net.UDPConn
	harness.Must(t, w.instances["self"].do(func() (err error) {
		conn, err = net.ListenUDP("udp", nil)
		return err
	}))
	var spraying sync.WaitGroup
	defer spraying.Wait()
	defer func() { _ = conn.Close() }()
	spraying.Go(func() {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Microsecond) {
			for i, f := range flows {
				if _, err := conn.WriteToUDPAddrPort(tokens[i].bytes(), f.To); errors.Is(err, net.ErrClosed) {
					return
				}
			}
		}
	})
	f()
}

func (w *world) changesAreAtomic(t *testing.T) {
	versions := []rules{{own: "deny far"}, {own: "allow site; default-deny"}, {own: "allow 80; allow a.example; default-deny"}}
	current := w.compile(t, versions[0])
	w.set(t, policies{"self": current})
	w.across(t, w.both(t, "site:80"), nil, func() {
		w.spray(t, "udp far:81, udp office:80, udp peer:80, udp host:8080", func() {
			for i := range 2 * len(versions) {
				next := w.compile(t, versions[(i+1)%len(versions)])
				if i >= len(versions) {
					next.Filter.ID = current.Filter.ID
				}
				current = next
				w.set(t, policies{"self": current})
			}
		})
	})
}

func (w *world) rulesHoldAtOnce(t *testing.T) {
	self, network := w.instances["self"], w.driver.Network()
	for _, r := range []rules{{denyAll: true}, {own: "allow site; default-deny"}} {
		harness.Must(t, network.Detach(t.Context(), self.link.ID))
		self.link.Policy = w.compile(t, r)
		w.spray(t, "udp far:81, udp office:80, udp host:8080", func() {
			_, err := network.Attach(t.Context(), self.link)
			harness.Must(t, err)
			w.expect(t, outcomes{direct: fromHost, refused: "tcp far:80"})
		})
	}
	w.expect(t, outcomes{direct: "tcp site:80, udp site:80", resolved: toResolver})
}

func (w *world) forgeriesGoNowhere(t *testing.T) {
	for _, r := range []rules{{unfiltered: true}, {shared: "allow peer stranger"}, {denyAll: true}} {
		w.setAll(t, policies{"self": w.compile(t, r), "peer": w.compile(t, rules{shared: "allow stranger"})})
		var forged []expectation
		for _, f := range w.flowsOf(t, "udp site:80, udp stranger:80, udp gateway:53") {
			unused := w.addressOf("stranger", f.To.Addr()).Next().Next()
			for _, source := range []netip.Addr{w.addressOf("peer", f.To.Addr()), w.addressOf("far", f.To.Addr()), w.addressOf("host", f.To.Addr()), unused} {
				forged = append(forged, expectation{f.forging(netip.AddrPortFrom(source, 0)), refused})
			}
		}
		// These fit the state of another instance's flow, one in each direction.
		for _, theirs := range w.flowsOf(t, "udp peer>site:80, udp peer>stranger:80") {
			w.serve(t, theirs)
			c, _ := w.open(t, expectation{theirs, direct})
			if c == nil {
				return
			}
			defer func() { _ = c.Close() }()
			onward := theirs
			onward.from = w.instances["self"].machine
			back := onward
			back.To = endpoint(c.LocalAddr())
			each([]flow{onward.forging(back.To), back.forging(theirs.To)}, func(f flow) { w.tryRefused(t, f) })
		}
		w.probe(t, forged)
	}
}

func (f flow) forging(source netip.AddrPort) flow {
	f.source, f.text = source, fmt.Sprintf("%s, forged by self as from %s", f.text, source)
	return f
}

func (w *world) portsArePublished(t *testing.T) {
	published := func(list string, port uint16) []flow {
		flows := w.flowsOf(t, list)
		for i := range flows {
			flows[i].owner, flows[i].port = w.instances["self"].machine, port
		}
		return flows
	}
	web := published("tcp site>host:20080, tcp site>officehost:20080", 80)
	game := published("udp site>host:20053", 53)
	if w.ReachesOwnPublications {
		web, game = append(web, published("tcp host>host:20080", 80)...), append(game, published("udp host>host:20053", 53)...)
	}
	wrong := published("udp site>host:20080, tcp site>host:20053, tcp site>host:20081, tcp peer>host:20080, tcp self>host:20080, tcp host>loopback:20080", 80)
	publications := []hostdriver.Publication{{Protocol: netpolicy.TCP, HostPort: 20080, Port: 80}, {Protocol: netpolicy.UDP, HostPort: 20053, Port: 53}}

	var policy hostdriver.Policy
	for _, r := range []rules{{unfiltered: true}, {denyAll: true}, {own: "allow a.example; default-deny"}} {
		policy = w.compile(t, r)
		policy.Published = publications
		w.set(t, policies{"self": policy})
		w.probe(t, slices.Concat(all(direct, web, game), all(refused, wrong), w.expectations(t, outcomes{
			direct: "tcp peer>site:20080, tcp host>site:20080", refused: "tcp site>self:80, udp site>self:53",
		})))
	}
	w.across(t, slices.Concat(web, game), nil, func() { w.set(t, policies{"self": {DenyAll: true, Published: publications}}) })

	// The host reaches an instance anyway, so only other machines' flows are forbidden afterwards.
	fromOutside := published("tcp site>host:20080", 80)
	w.across(t, game, fromOutside, func() { w.set(t, policies{"self": {DenyAll: true, Published: publications[1:]}}) })
	w.probe(t, slices.Concat(all(direct, game), all(refused, web)))
	w.across(t, nil, published("udp site>host:20053", 53), func() { w.set(t, policies{"self": {}}) })
	w.probe(t, all(refused, web, game))
}

func (w *world) socketsAreClosed(t *testing.T) {
	w.setAll(t, policies{"self": {DenyAll: true}, "stranger": w.compile(t, rules{readsRequests: true})})
	var flows []flow
	for _, to := range []string{"site>host", "site>gateway", "self>gateway", "self>host", "peer>host"} {
		flows = append(flows, w.flowsOf(t, fmt.Sprintf("udp %[1]s:%[2]d, tcp %[1]s:%[3]d, tcp %[1]s:%[4]d", to,
			endpoint(w.sockets.DNSPackets.LocalAddr()).Port(), endpoint(w.sockets.DNSStreams.Addr()).Port(), endpoint(w.sockets.Diverted.Addr()).Port()))...)
	}
	each(flows, func(f flow) { w.tryRefused(t, f) })

	// Another machine may reach a server of the host's own at the credential port.
	if c, err := w.flowsOf(t, "tcp site>gateway:80")[0].dial(grace); err == nil {
		defer func() { _ = c.Close() }()
		if a, _ := c.exchange(); a.at == atProxy {
			t.Error("another machine reached the credential proxy")
		}
	}
}

func (w *world) denialsAreCounted(t *testing.T) {
	denials := func(name string) hostdriver.Denials {
		all, err := w.driver.Network().Denials(t.Context())
		harness.Must(t, err)
		return all[w.instances[name].link.ID]
	}
	shared := w.compile(t, rules{own: "deny far"})
	for i, c := range []struct {
		policy hostdriver.Policy
		to     string
	}{{shared, "far"}, {hostdriver.Policy{}, "office"}, {hostdriver.Policy{DenyAll: true}, "site"}} {
		w.set(t, policies{"self": c.policy, "peer": shared})
		before, othersBefore := denials("self").Packets, denials("peer").Packets
		w.expect(t, outcomes{direct: "tcp peer>site:80, udp peer>site:80"})
		flows := w.flowsOf(t, fmt.Sprintf("tcp %s:%d", c.to, 7000+i))
		for _, f := range flows {
			w.serve(t, f)
			_, err := f.dial(patience)
			if _, answered := errors.AsType[syscall.Errno](err); !answered {
				t.Errorf("%s should be refused at once, and gave %v", f, err)
			}
		}
		if after := denials("self").Packets; after < before+uint64(len(flows)) {
			t.Errorf("after %d refusals of %s the count went from %d to %d", len(flows), c.to, before, after)
		}
		if after := denials("peer").Packets; after > othersBefore {
			t.Errorf("the count of an instance that was refused nothing went from %d to %d", othersBefore, after)
		}
	}
	// The sample is bounded, so it may take several tries to be in it.
	f := w.flowsOf(t, "tcp6 peer>far:7000")[0]
	within(t, func() error {
		_, _ = f.dial(grace)
		recent := denials("peer").Recent
		if slices.ContainsFunc(recent, func(r hostdriver.Refusal) bool { return r.To == f.To }) {
			return nil
		}
		return fmt.Errorf("%s is not among the recent refusals: %+v", f, recent)
	})
}

func within(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	harness.Must(t, harness.Poll(ctx, check))
}

func (w *world) policiesOutlastTheDriver(t *testing.T) {
	kept := policies{"self": w.compile(t, rules{shared: "allow site; allow peer; allow 443 a.example; default-deny"}), "stranger": {DenyAll: true}}
	w.set(t, kept)
	meanwhile := outcomes{direct: "tcp site:80, udp peer:80, tcp peer>far:80", refused: "tcp far:80, udp far:443, tcp office:80, tcp stranger>site:80, udp stranger>gateway:53"}
	w.across(t, w.both(t, "site:80", "peer:80"), nil, func() {
		harness.Must(t, w.driver.Close())
		w.probe(t, slices.Concat(w.expectations(t, meanwhile), w.expectations(t, outcomes{refused: "tcp far:443"})))
		w.connect(t)
		w.expect(t, meanwhile)
		w.set(t, kept)
	})
	meanwhile.proxied, meanwhile.resolved = "tcp far:443", toResolver
	w.expect(t, meanwhile)
}
