package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

// rules are one instance's. A layer is rules in order, separated by semicolons. Each is "default-deny", or else
// "allow" or "deny" with any protocols, ports, CIDRs, domains and names of places.
type rules struct {
	shared, own string
	// opened is CIDRs.
	opened               string
	readsRequests, relay bool
	// unfiltered is a link without a filter.
	unfiltered, denyAll bool
}

var protocols = map[string]netpolicy.Protocols{"tcp": netpolicy.TCP, "udp": netpolicy.UDP, "icmp": netpolicy.ICMP, "other": netpolicy.Other}

func (w *world) policyOf(t *testing.T, r rules) *netpolicy.Policy {
	policy := &netpolicy.Policy{
		Host:   netpolicy.Host{Subnets: w.subnets, IsOwn: func(address netip.Addr) bool { return w.owners[address] == w.host }},
		Shared: w.layerOf(t, r.shared, true), Own: w.layerOf(t, r.own, false),
	}
	for text := range strings.FieldsSeq(r.opened) {
		policy.Host.Opened = append(policy.Host.Opened, netip.MustParsePrefix(text))
	}
	if r.readsRequests {
		policy.HTTP = []netpolicy.HTTPRule{{Domain: "a.example"}}
	}
	if r.relay {
		policy.Relay = &netpolicy.Relay{}
	}
	return policy
}

func (w *world) layerOf(t *testing.T, text string, shared bool) (layer netpolicy.Layer) {
	for line := range strings.SplitSeq(text, ";") {
		switch words := strings.Fields(line); {
		case len(words) == 0:
		case words[0] == "default-deny":
			layer.DefaultDeny = true
		default:
			rule := w.ruleOf(t, words[1:])
			rule.Name, rule.Allow, rule.Peers = fmt.Sprintf("%.60s", strings.TrimSpace(line)), words[0] == "allow", rule.Peers && shared
			layer.Rules = append(layer.Rules, rule)
		}
	}
	return layer
}

func (w *world) ruleOf(t *testing.T, words []string) (rule netpolicy.Rule) {
	var prefixes []netip.Prefix
	for _, word := range words {
		ports, portsErr := netpolicy.ParsePorts(word)
		switch {
		case portsErr == nil:
			rule.Ports = append(rule.Ports, ports)
		case protocols[word] != 0:
			rule.Protocols |= protocols[word]
		case strings.HasSuffix(word, ".example"):
			rule.Domains = append(rule.Domains, netpolicy.Domain(word))
		case w.places[word] != nil:
			rule.Peers = rule.Peers || w.instances[word] != nil
			for _, address := range w.places[word] {
				prefixes = append(prefixes, netip.PrefixFrom(address, address.BitLen()))
			}
		default:
			prefix, err := netpolicy.ParsePrefix(word)
			harness.Must(t, err)
			prefixes = append(prefixes, prefix)
		}
	}
	if len(prefixes) > 0 {
		rule.Addresses = netpolicy.SetOf(prefixes...)
	}
	return rule
}

// compile gives each filter an ID of its own.
func (w *world) compile(t *testing.T, r rules) hostdriver.Policy {
	if r.unfiltered || r.denyAll {
		return hostdriver.Policy{DenyAll: r.denyAll}
	}
	passages, err := w.policyOf(t, r).Flatten()
	harness.Must(t, err)
	w.filters++
	return hostdriver.Policy{Filter: &hostdriver.Filter{ID: fmt.Sprintf("%016x", w.filters), Passages: passages}}
}

// flow is one machine's attempt to reach an address.
type flow struct {
	netpolicy.Flow
	text string
	from *machine
	// source is forged if it is valid.
	source netip.AddrPort
	// owner is where the flow arrives if it is direct, and port is at which port.
	owner *machine
	port  uint16
}

func (f flow) String() string { return fmt.Sprintf("%s (%s)", f.text, f.To.Addr()) }

// flowsOf reads a list such as "tcp site:80, udp6 peer>self:53, icmp far". A flow starts
// at "self" unless it says otherwise, and stands for both families unless it names one.
func (w *world) flowsOf(t *testing.T, list string) (flows []flow) {
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		kind, to, _ := strings.Cut(text, " ")
		from := "self"
		if before, after, found := strings.Cut(to, ">"); found {
			from, to = before, after
		}
		to, portText, _ := strings.Cut(to, ":")
		port, _ := strconv.ParseUint(portText, 10, 16)
		protocol := protocols[strings.TrimRight(kind, "46")]
		addresses := slices.DeleteFunc(slices.Clone(w.places[to]), func(address netip.Addr) bool {
			return strings.HasSuffix(kind, "4") && address.Is6() || strings.HasSuffix(kind, "6") && address.Is4()
		})
		if protocol == 0 || len(addresses) == 0 || w.places[from] == nil {
			t.Fatalf("%q is not a flow", text)
		}
		for _, address := range addresses {
			flows = append(flows, flow{
				Flow: netpolicy.Flow{Protocol: protocol, To: netip.AddrPortFrom(address, uint16(port))},
				text: text, from: w.owners[w.places[from][0]], owner: w.owners[address], port: uint16(port),
			})
		}
	}
	return flows
}
