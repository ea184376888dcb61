package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"coppice.dev/coppice/internal/netpolicy"
)

// Question is about one connection.
type Question struct {
	Protocol netpolicy.Protocols
	// Scheme is a URL's, if one was given.
	Scheme string
	// Host is a name or an address.
	Host string
	Port uint16
}

// The clients of git's daemon, PostgreSQL and Redis speak first, and name no host.
var namelessPorts = append([]uint16{9418, 5432, 6379}, serverSpeaksFirst...)

// speech is undecided if neither the scheme nor the port tells.
func (q Question) speech() speech {
	switch q.Scheme {
	case "http", "ws":
		return plainHTTP
	case "https", "wss":
		return secure
	case "ssh", "git", "postgres", "postgresql":
		return opaque
	}
	switch {
	case q.Port == httpPort:
		return plainHTTP
	case q.Port == httpsPort:
		return secure
	case slices.Contains(namelessPorts, q.Port):
		return opaque
	}
	return undecided
}

// Judge asks decide with the name if the client would send it. The note says if another kind of client would fare otherwise.
func (q Question) Judge(flow netpolicy.Flow, decide func(netpolicy.Flow) netpolicy.Decision) (decision netpolicy.Decision, note string) {
	named, spoken := decide(flow), q.speech()
	if flow.Name == "" || flow.Protocol != netpolicy.TCP || spoken == plainHTTP || spoken == secure {
		return named, ""
	}
	flow.Name = ""
	switch nameless := decide(flow); {
	case nameless.Allowed == named.Allowed:
		return named, ""
	case spoken == opaque:
		return nameless, "the usual client there sends no name, so domain rules do not apply and its address decides"
	}
	return named, "this holds only for TLS and HTTP: other clients send no name, and their address decides"
}

// Explanation is what would become of a connection.
type Explanation struct {
	// Decision is that of the first address that passes, or else of the first.
	netpolicy.Decision
	// Addresses is empty if the name may not be looked up.
	Addresses []AddressDecision
	// Injected names the headers that its requests get.
	Injected []string
}

// AddressDecision is the decision for one address of a host.
type AddressDecision struct {
	Address netip.Addr
	netpolicy.Decision
	// Note is as Judge returns it.
	Note string
}

// Explain judges a name or an address as the resolver, the firewall and the proxy would. It looks
// a name up if the sandbox could, and connects to nothing. An error is the user's, and may be ErrUnresolved.
func (e *Edge) Explain(ctx context.Context, policy *netpolicy.Policy, q Question) (Explanation, error) {
	flow, host := netpolicy.Flow{Protocol: q.Protocol}, q.Host
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	addresses := []netip.Addr{address.Unmap().WithZone("")}
	if err != nil {
		if flow.Name, err = netpolicy.ParseName(host); err != nil {
			return Explanation{}, fmt.Errorf("%q must be a host's name or address", host)
		}
		if decision := policy.DecideLookup(flow.Name); !decision.Allowed {
			return Explanation{Decision: decision}, nil
		}
		if _, rule := ownNameservers(policy); rule != "" {
			return Explanation{Decision: netpolicy.Decision{Rule: rule}}, nil
		}
		addresses, err = e.resolveFor(ctx, policy, flow)
		if refused, ok := errors.AsType[*refusal](err); ok {
			return Explanation{Decision: netpolicy.Decision{Rule: refused.Rule}}, nil
		} else if err != nil {
			return Explanation{}, err
		}
	}
	var result Explanation
	for i, address := range addresses {
		flow.To = netip.AddrPortFrom(address, q.Port)
		decision, note := q.Judge(flow, func(flow netpolicy.Flow) netpolicy.Decision { return e.explainFlow(ctx, policy, flow, q.speech()) })
		if result.Addresses = append(result.Addresses, AddressDecision{address, decision, note}); i == 0 || decision.Allowed && !result.Allowed {
			result.Decision = decision
		}
	}
	if result.Allowed && q.Protocol == netpolicy.TCP && q.speech() != plainHTTP {
		result.Injected = slices.Sorted(maps.Keys(injectionFor(policy, flow.Name)))
	}
	return result, nil
}

// DecideRequest judges a request whose connection is allowed. The question's host is as ParseName returns it.
func DecideRequest(policy *netpolicy.Policy, q Question, r *http.Request) netpolicy.Decision {
	asked := request{Request: r, secure: q.speech() != plainHTTP, way: way{route: route{flow: netpolicy.Flow{Name: q.Host}}}}
	if rule := asked.judge(policy); rule != "" {
		return netpolicy.Decision{Rule: rule}
	}
	return netpolicy.Decision{Allowed: true, Rule: netpolicy.RuleOpen}
}

func (e *Edge) explainFlow(ctx context.Context, policy *netpolicy.Policy, flow netpolicy.Flow, spoken speech) netpolicy.Decision {
	decision := policy.Decide(flow)
	if !decision.Allowed || flow.Protocol != netpolicy.TCP || policy.Host.Closes(flow.To.Addr()) != "" {
		return decision
	}
	if spoken == undecided {
		spoken = opaque
	}
	if _, err := e.plan(ctx, policy, flow, spoken); err != nil {
		return netpolicy.Decision{Rule: err.Error()}
	}
	if policy.Relay != nil {
		if _, err := e.relayServers(ctx, policy); err != nil {
			return netpolicy.Decision{Rule: relayFailure(policy.Relay, flow, err).Rule}
		}
	}
	return decision
}
