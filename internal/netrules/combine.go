package netrules

import (
	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/netpolicy"
)

// RuleHostDefault decides what no NetworkPolicy does, on a host that denies by default.
const RuleHostDefault = "the daemon has --default-egress deny, and no NetworkPolicy allows it"

// Combine returns the policy of a sandbox with these rules of its own, if any, and these NetworkPolicies.
// Any deny rule beats any allow rule, then a default of Deny, then one of Allow, then the host's.
func Combine(host netpolicy.Host, denyByDefault bool, own *OwnRules, shared ...*SharedRules) *netpolicy.Policy {
	var policy netpolicy.Policy
	if own != nil {
		policy = own.policy
	}
	ownHTTP, layer := policy.HTTP, &policy.Shared
	policy.Host, policy.HTTP = host, nil
	if denyByDefault {
		layer.DefaultDeny, layer.DefaultName = true, RuleHostDefault
	}
	var allowed []netpolicy.Rule
	var fallback v1.EgressAction
	for _, s := range shared {
		for _, rule := range s.rules {
			if rule.Allow {
				allowed = append(allowed, rule)
			} else {
				layer.Rules = append(layer.Rules, rule)
			}
		}
		if s.fallback != "" && s.fallback != fallback && fallback != v1.EgressDeny {
			fallback, layer.DefaultDeny, layer.DefaultName = s.fallback, s.fallback == v1.EgressDeny, s.defaultName
		}
		policy.HTTP = append(policy.HTTP, s.http...)
	}
	layer.Rules, policy.HTTP = append(layer.Rules, allowed...), append(policy.HTTP, ownHTTP...)
	return &policy
}

// Closed is the policy of a sandbox whose rules cannot be put in force.
func Closed(host netpolicy.Host, cause error) *netpolicy.Policy {
	return &netpolicy.Policy{Host: host, Shared: netpolicy.Layer{DefaultDeny: true, DefaultName: cause.Error()}}
}
