package netpolicy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

var (
	someRanges = prefixes("0.0.0.0/0", "::/0", "192.0.2.0/24", "192.0.2.7/32", "10.0.0.0/8", "10.78.0.2/32", "2001:db8::/32")
	someHosts  = []string{"192.0.2.7", "192.0.2.8", "198.51.100.1", "10.1.0.1", "10.2.0.1", "10.78.0.2", "10.78.0.3", "127.0.0.1", "2001:db8::1", "fd00::1"}
	someNames  = []string{"", "a.example", "b.a.example", "other.example"}
)

func randomLayer(random *rand.Rand, shared bool) Layer {
	layer := Layer{DefaultDeny: random.IntN(2) == 0}
	for range random.IntN(5) {
		rule := Rule{Allow: random.IntN(2) == 0}
		switch kind := random.IntN(6); {
		case kind == 0:
			rule.Domains = []Domain{[]Domain{"a.example", "*.a.example"}[random.IntN(2)]}
		case kind == 1 && shared:
			rule.Addresses, rule.Peers = SetOf(prefixes("10.78.0.2/32")...), true
		case kind < 5:
			rule.Addresses = SetOf(someRanges[random.IntN(len(someRanges))], someRanges[random.IntN(len(someRanges))])
		}
		rule.Ports = [][]PortRange{nil, nil, {{443, 443}}, {{80, 80}, {400, 500}}}[random.IntN(4)]
		if len(rule.Domains) == 0 {
			rule.Protocols = []Protocols{0, 0, TCP, UDP, ICMP}[random.IntN(5)]
		}
		layer.Rules = append(layer.Rules, rule)
	}
	return layer
}

func TestAFirewallAndTheProxyAgreeOnEveryFlow(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 1500 {
		policy := &Policy{
			Host:   Host{Subnets: prefixes("10.78.0.0/16"), Opened: prefixes("10.1.0.0/16", "10.78.0.0/15")},
			Shared: randomLayer(random, true), Own: randomLayer(random, false),
		}
		switch random.IntN(8) {
		case 0:
			policy.Relay = &Relay{}
		case 1:
			policy.Inject = []Injection{{}}
		}
		passages, err := policy.Flatten()
		if err != nil {
			t.Fatal(err)
		}
		for _, protocol := range []Protocols{TCP, UDP, ICMP, Other} {
			for _, port := range []uint16{0, 80, 443, 500, 501, 65535} {
				for _, host := range someHosts {
					checkFlow(t, policy, passages, Flow{Protocol: protocol, To: netip.AddrPortFrom(netip.MustParseAddr(host), port)})
				}
			}
		}
	}
}

func checkFlow(t *testing.T, policy *Policy, passages []Passage, flow Flow) {
	t.Helper()
	passage, passes := Passes(passages, flow)
	if passes {
		if _, again := Passes(slices.DeleteFunc(slices.Clone(passages), passage.Equal), flow); again {
			t.Fatalf("%+v has two passages in %+v", flow, policy)
		}
	}
	if passage.Proxied {
		if flow.Protocol != TCP || policy.Host.Closes(flow.To.Addr()) != "" {
			t.Fatalf("%+v goes to the proxy in %+v", flow, policy)
		}
		return
	}
	if passes && policy.proxiesAll() && flow.Protocol == TCP && policy.Host.Closes(flow.To.Addr()) == "" {
		t.Fatalf("%+v gets around the proxy in %+v", flow, policy)
	}
	for _, flow.Name = range someNames {
		if decision := policy.Decide(flow); decision.Allowed != passes {
			t.Fatalf("%+v: the firewall passes it: %v, but %+v in %+v", flow, passes, decision, policy)
		}
	}
}

func TestOnlyNamesThatCouldBeReachedAreLookedUp(t *testing.T) {
	web := []PortRange{{443, 443}}
	for name, c := range map[string]struct {
		layer Layer
		want  bool
	}{
		"open":                             {Layer{}, true},
		"denied by default":                {Layer{DefaultDeny: true}, false},
		"denied by range":                  {Layer{Rules: []Rule{{Addresses: SetOf(allIPv4)}}}, false},
		"only a range allowed":             {Layer{DefaultDeny: true, Rules: []Rule{{Allow: true, Addresses: SetOf(someRanges[2])}}}, false},
		"a port allowed":                   {Layer{DefaultDeny: true, Rules: []Rule{{Allow: true, Ports: web}}}, true},
		"the name allowed":                 {Layer{DefaultDeny: true, Rules: []Rule{{Allow: true, Domains: []Domain{"*.example"}, Ports: web}}}, true},
		"another name allowed":             {Layer{DefaultDeny: true, Rules: []Rule{{Allow: true, Domains: []Domain{"*.a.example"}}}}, false},
		"the name denied":                  {Layer{Rules: []Rule{{Domains: []Domain{"a.example"}}}}, false},
		"one port of it denied":            {Layer{Rules: []Rule{{Domains: []Domain{"a.example"}, Ports: web}}}, true},
		"allowed after a deny":             {Layer{DefaultDeny: true, Rules: []Rule{{Ports: web}, {Allow: true, Domains: []Domain{"a.example"}, Ports: web}}}, false},
		"the name denied, and all allowed": {Layer{Rules: []Rule{{Domains: []Domain{"a.example"}}, {Allow: true}}}, false},
	} {
		for _, policy := range []Policy{{Shared: c.layer}, {Own: c.layer}} {
			if got := policy.DecideLookup("a.example"); got.Allowed != c.want {
				t.Errorf("%s: %+v", name, got)
			}
		}
	}
}
