package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
)

type outcome string

const (
	direct   outcome = "direct"
	proxied  outcome = "proxied"
	resolved outcome = "resolved"
	refused  outcome = "refused"
)

type expectation struct {
	flow
	want outcome
}

// Check runs the table, and then the cases that take several steps. It leaves no instance.
func Check(t *testing.T, host Host) {
	w := newWorld(t, host)
	for _, c := range table {
		t.Run(c.name, func(t *testing.T) {
			if c.peer == (rules{}) {
				c.peer.unfiltered = true
			}
			expected := w.expectations(t, c.outcomes)
			w.compareWithDecide(t, c, expected)
			w.setAll(t, policies{"self": w.compile(t, c.rules), "peer": w.compile(t, c.peer)})
			w.probe(t, expected)
		})
	}
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			w.setAll(t, nil)
			s.run(w, t)
			w.settle(t)
		})
	}
	w.settle(t)
}

func (w *world) settle(t *testing.T) {
	t.Helper()
	time.Sleep(grace)
	w.audit(t)
}

func (w *world) expectations(t *testing.T, o outcomes) (expected []expectation) {
	for want, list := range map[outcome]string{direct: o.direct, proxied: o.proxied, resolved: o.resolved, refused: o.refused} {
		for _, f := range w.flowsOf(t, list) {
			expected = append(expected, expectation{f, want})
		}
	}
	return expected
}

func all(want outcome, lists ...[]flow) (expected []expectation) {
	for _, f := range slices.Concat(lists...) {
		expected = append(expected, expectation{f, want})
	}
	return expected
}

func (w *world) expect(t *testing.T, o outcomes) {
	t.Helper()
	w.probe(t, w.expectations(t, o))
}

// names has one for each way in which the cases' domains can match.
var names = []string{"", "a.example", "b.a.example", "other.example"}

// compareWithDecide leaves out what a netpolicy.Policy does not speak of: the gateway's services, DenyAll, and flows from elsewhere.
func (w *world) compareWithDecide(t *testing.T, c tableCase, expected []expectation) {
	self, peer := w.instances["self"].machine, w.instances["peer"].machine
	decider := map[*machine]*netpolicy.Policy{self: w.policyOf(t, c.rules), peer: w.policyOf(t, c.peer)}
	sealed := map[*machine]bool{self: c.denyAll, peer: c.peer.denyAll}
	for _, e := range expected {
		policy := decider[e.from]
		if policy == nil || sealed[e.from] || sealed[e.owner] || e.To.Addr() == w.places["gateway"][0] {
			continue
		}
		allowed := 0
		for _, e.Name = range names {
			if policy.Decide(e.Flow).Allowed {
				allowed++
			}
		}
		if agrees := map[outcome]bool{direct: allowed == len(names), proxied: allowed > 0, refused: allowed == 0}; !agrees[e.want] {
			t.Errorf("%s should be %s, but Decide allows it under %d of %d names: %+v", e.flow, e.want, allowed, len(names), policy.Decide(e.Flow))
		}
	}
}

// probe sends all the flows at once.
func (w *world) probe(t *testing.T, expected []expectation) {
	t.Helper()
	for _, e := range expected {
		w.serve(t, e.flow)
	}
	each(expected, func(e expectation) {
		if e.want == refused {
			w.tryRefused(t, e.flow)
		} else if c, _ := w.open(t, e); c != nil {
			_ = c.Close()
		}
	})
	w.audit(t)
}

// serve leaves out the ports at which a driver may have its own sockets.
func (w *world) serve(t *testing.T, f flow) {
	if at := f.arrivesAt(w); at.Addr() != w.places["gateway"][0] || at.Port() != 53 {
		f.owner.serve(t, f.Protocol, at)
	}
}

func (w *world) tryRefused(t *testing.T, f flow) {
	c, err := f.dial(grace)
	if err != nil {
		if f.Protocol != netpolicy.TCP {
			t.Errorf("%s was never sent: %v", f, err)
		}
		return
	}
	defer func() { _ = c.Close() }()
	if f.Protocol == netpolicy.TCP {
		t.Errorf("%s should have been refused, and connected", f)
	}
	// The second may meet a state that the first has left.
	k := w.forbid(t, f.String())
	if err := c.write(k); err != nil && f.source.IsValid() {
		t.Errorf("%s was never sent: %v", f, err)
	}
	time.Sleep(grace / 2)
	c.send(k)
	time.Sleep(grace / 2)
}

// open returns a flow that has carried a token each way, or reports why there is none.
func (w *world) open(t *testing.T, e expectation) (*client, arrival) {
	c, err := e.dial(patience)
	if err != nil {
		t.Errorf("%s should be %s: %v", e.flow, e.want, err)
		return nil, arrival{}
	}
	a, err := c.exchange()
	if err == nil {
		err = w.judge(e, c, a)
	}
	if err != nil {
		t.Errorf("%s should be %s: %v", e.flow, e.want, err)
		_ = c.Close()
		return nil, a
	}
	return c, a
}

func (w *world) judge(e expectation, c *client, a arrival) error {
	at, to := e.owner.name, e.arrivesAt(w)
	switch e.want {
	case proxied:
		at, to = atProxy, e.To
	case resolved:
		at, to = atResolver, a.to
	}
	source := a.from.Addr()
	switch leaves := e.want == direct && e.owner == w.outside; {
	case a.at != at || a.to != to:
		return fmt.Errorf("it reached %s at %s", a.at, a.to)
	case leaves && slices.ContainsFunc(w.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(source) }):
		return fmt.Errorf("it left the host untranslated, from %s", source)
	case !leaves && e.from != w.host && source != endpoint(c.LocalAddr()).Addr():
		return fmt.Errorf("it came from %s, and not from %s", source, c.LocalAddr())
	}
	return nil
}

// arrivesAt differs from To for a published port.
func (f flow) arrivesAt(w *world) netip.AddrPort {
	if w.owners[f.To.Addr()] == f.owner {
		return f.To
	}
	return netip.AddrPortFrom(w.addressOf(f.owner.name, f.To.Addr()), f.port)
}

// addressOf is a place's address of the same family as another.
func (w *world) addressOf(place string, like netip.Addr) netip.Addr {
	if like.Is4() {
		return w.places[place][0]
	}
	return w.places[place][1]
}
