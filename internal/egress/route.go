package egress

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
)

const (
	ruleNameless = "HTTP rules apply, and this connection names no host: use the host's name, or allow its address by CIDR"
	// ruledAddressAge spares a lookup of every ruled domain for each request.
	ruledAddressAge = 10 * time.Second
)

// refusal is an error that the sandbox's owner is told of.
type refusal struct {
	Denial
	status int
}

func (r *refusal) Error() string { return r.Rule }

func refuse(flow netpolicy.Flow, rule string) *refusal {
	return &refusal{Denial{Flow: flow, Rule: rule}, http.StatusForbidden}
}

// report passes over errors that are no refusals.
func (e *Edge) report(from sender, err error) {
	if refused, ok := errors.AsType[*refusal](err); ok {
		e.options.Denied(from.uid, refused.Denial)
	}
}

// route is where a flow is sent.
type route struct {
	flow netpolicy.Flow
	// byName means to wherever the name leads, whatever address the sandbox dialled.
	byName bool
}

// way is a route that some rules allow.
type way struct {
	route
	// holds is whether other rules would let the flow go on as it does.
	holds func(*netpolicy.Policy) bool
}

func (e *Edge) plan(ctx context.Context, policy *netpolicy.Policy, flow netpolicy.Flow, spoken speech) (way, error) {
	var ruled bool
	chosen, rule := choose(policy, flow, spoken, func() bool {
		ruled = e.hasRuledDomain(ctx, policy, flow.To.Addr())
		return ruled
	})
	if rule != "" {
		return way{}, refuse(flow, rule)
	}
	return way{chosen, func(next *netpolicy.Policy) bool {
		sameDomain := func(a, b netpolicy.HTTPRule) bool { return a.Domain == b.Domain }
		// There is no time to look new domains up.
		again, rule := choose(next, flow, spoken, func() bool { return ruled || !slices.EqualFunc(policy.HTTP, next.HTTP, sameDomain) })
		return rule == "" && (chosen.byName || !again.byName) && (spoken != secure || opens(policy, flow.Name) == opens(next, flow.Name))
	}}, nil
}

// choose returns a route, or the rule against the flow. hostsRuled is whether a domain with HTTP rules is at its address.
func choose(policy *netpolicy.Policy, flow netpolicy.Flow, spoken speech, hostsRuled func() bool) (chosen route, rule string) {
	if decision := policy.Decide(flow); !decision.Allowed {
		return chosen, refusing(decision)
	}
	nameless := netpolicy.Flow{Protocol: flow.Protocol, To: flow.To}
	chosen = route{flow: flow, byName: flow.Name != "" && (isRuledExactly(policy, flow.Name) || !policy.Decide(nameless).Allowed)}
	// A server answers for its domain under a false name or none, which would get around that domain's HTTP rules.
	switch port := flow.To.Port(); {
	case chosen.byName, len(policy.HTTP) == 0, spoken == opaque && port != httpPort && port != httpsPort:
	case (spoken == plainHTTP && flow.Name == "" || isListed(policy, flow.To.Addr())) && !hostsRuled():
	case flow.Name == "":
		return chosen, ruleNameless
	default:
		chosen.byName = true
	}
	return chosen, ""
}

// refusing is never empty, since no rule means allowed here.
func refusing(decision netpolicy.Decision) string {
	if decision.Rule == "" {
		return "no rule allows it"
	}
	return decision.Rule
}

// isListed is whether an allow rule singles the address out.
func isListed(policy *netpolicy.Policy, address netip.Addr) bool {
	everything := netip.PrefixFrom(address, 0).Masked()
	lists := func(rule netpolicy.Rule) bool {
		return rule.Allow && rule.Addresses != nil && rule.Addresses.Contains(address) && !rule.Addresses.ContainsPrefix(everything)
	}
	// A sandbox's own rules must not loosen a NetworkPolicy's HTTP rules.
	return slices.ContainsFunc(policy.Shared.Rules, lists) || !hasSharedHTTPRules(policy) && slices.ContainsFunc(policy.Own.Rules, lists)
}

func hasSharedHTTPRules(policy *netpolicy.Policy) bool {
	return slices.ContainsFunc(policy.HTTP, func(rule netpolicy.HTTPRule) bool { return !rule.Own })
}

func (e *Edge) hasRuledDomain(ctx context.Context, policy *netpolicy.Policy, address netip.Addr) bool {
	return slices.ContainsFunc(policy.HTTP, func(rule netpolicy.HTTPRule) bool {
		if strings.HasPrefix(string(rule.Domain), "*") {
			return false
		}
		servers, _ := nameserversFor(policy, string(rule.Domain))
		addresses, err := e.answers.resolve(ctx, servers, string(rule.Domain), ruledAddressAge)
		return slices.Contains(addresses, address) || errors.Is(err, errNoNameserver)
	})
}

func isRuledExactly(policy *netpolicy.Policy, name string) bool {
	return slices.ContainsFunc(policy.HTTP, func(rule netpolicy.HTTPRule) bool { return string(rule.Domain) == name })
}

func isRuled(policy *netpolicy.Policy, name string) bool {
	return slices.ContainsFunc(policy.HTTP, func(rule netpolicy.HTTPRule) bool { return rule.Domain.Matches(name) })
}

// opens is whether TLS to a name ends at the proxy.
func opens(policy *netpolicy.Policy, name string) bool {
	return isRuled(policy, name) || len(injectionFor(policy, name)) > 0
}

// readsNames is whether a name can make a difference.
func readsNames(policy *netpolicy.Policy) bool {
	hasDomains := func(rule netpolicy.Rule) bool { return len(rule.Domains) > 0 }
	return policy.ReadsRequests() || slices.ContainsFunc(policy.Shared.Rules, hasDomains) || slices.ContainsFunc(policy.Own.Rules, hasDomains)
}
