package netrules

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/netpolicy"
)

const (
	maxOwnEntries  = 4096
	maxNameservers = 10
	// maxNamedEntries is the longest list whose entries each get a rule, and so a name in a denial.
	maxNamedEntries = 32

	ownField = "spec.network."
)

var allIPv4, allIPv6 = netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")

// OwnRules are one sandbox's. They are never changed.
type OwnRules struct {
	// Digest is the same for the same outbound rules, and empty if there are none. It leaves out Limits.
	Digest string
	// Sealed is whether they refuse everything. No peer reaches such a sandbox either.
	Sealed bool
	Limits Limits

	policy netpolicy.Policy
}

// Own compiles a sandbox's rules, and checks its inbound settings. path is for the problems.
func Own(path *field.Path, network v1.SandboxNetwork) (*OwnRules, field.ErrorList) {
	var p problems
	own := &OwnRules{Limits: p.limits(path, network.Bandwidths), policy: netpolicy.Policy{
		Own:    p.ownLayer(path, network),
		HTTP:   p.httpRules(path.Child("http"), ownField+"http", network.HTTP),
		Inject: p.injections(path.Child("inject"), network.Inject),
		Relay:  p.relay(path.Child("egressProxy"), network.EgressProxy),
	}}
	for i := range own.policy.HTTP {
		own.policy.HTTP[i].Own = true
	}
	for i, text := range bounded(&p, path.Child("dnsServers"), network.DNSServers, maxNameservers) {
		server, err := netpolicy.ParseNameserver(text)
		if p.check(path.Child("dnsServers").Index(i), text, err) {
			own.policy.Nameservers = append(own.policy.Nameservers, server)
		}
	}
	p.checkInbound(path, network)

	layer := own.policy.Own
	own.Sealed = layer.DefaultDeny && len(network.AllowOut) == 0
	if layer.DefaultDeny || len(layer.Rules) > 0 || own.policy.ReadsRequests() || own.policy.Relay != nil || len(network.DNSServers) > 0 {
		text, _ := json.Marshal([]any{layer.DefaultName, network.AllowOut, network.DenyOut, network.HTTP, network.Inject, network.EgressProxy, network.DNSServers})
		own.Digest = fmt.Sprintf("%x", sha256.Sum256(text))
	}
	return own, p.list
}

// ownLayer has allowOut first, so that allow beats deny.
func (p *problems) ownLayer(path *field.Path, network v1.SandboxNetwork) netpolicy.Layer {
	layer := netpolicy.Layer{Rules: p.ownList(path, "allowOut", network.AllowOut, true)}
	denied := p.ownList(path, "denyOut", network.DenyOut, false)
	for _, rule := range denied {
		if rule.Addresses == nil {
			layer.DefaultDeny, layer.DefaultName = true, rule.Name
		}
	}
	if allow := network.AllowInternetAccess; allow != nil && !*allow {
		layer.DefaultDeny, layer.DefaultName = true, ownField+"allowInternetAccess is false"
	}
	if layer.DefaultDeny {
		return layer
	}
	for i, text := range network.AllowOut {
		if len(p.list) == 0 && !netpolicy.LooksLikeAddress(text) {
			p.add(path.Child("allowOut").Index(i), text, "a domain limits nothing while all else is allowed: add 0.0.0.0/0 (ALL_TRAFFIC) to denyOut")
		}
	}
	layer.Rules = append(layer.Rules, denied...)
	return layer
}

func (p *problems) ownList(parent *field.Path, name string, entries []string, allow bool) (rules []netpolicy.Rule) {
	path, short := parent.Child(name), len(entries) <= maxNamedEntries
	entryName := func(i int, entry any) string { return fmt.Sprintf("%s%s[%d] (%v)", ownField, name, i, entry) }
	var prefixes []netip.Prefix
	var domains []netpolicy.Domain
	for i, text := range bounded(p, path, entries, maxOwnEntries) {
		prefix, err := netpolicy.ParsePrefix(text)
		switch {
		case err == nil && prefix == allIPv4:
			// E2B's ALL_TRAFFIC, which would otherwise leave IPv6 as it was.
			rules = append(rules, netpolicy.Rule{Name: entryName(i, prefix), Allow: allow})
		case err == nil && short:
			rules = append(rules, netpolicy.Rule{Name: entryName(i, prefix), Allow: allow, Addresses: netpolicy.SetOf(prefix)})
		case err == nil:
			prefixes = append(prefixes, prefix)
		case netpolicy.LooksLikeAddress(text):
			p.add(path.Index(i), text, err.Error())
		case !allow:
			p.add(path.Index(i), withoutCredentials(text), err.Error()+"; only a NetworkPolicy can deny a domain")
		case short:
			domain := p.domain(path.Index(i), text)
			rules = append(rules, netpolicy.Rule{Name: entryName(i, domain), Allow: true, Domains: []netpolicy.Domain{domain}})
		default:
			domains = append(domains, p.domain(path.Index(i), text))
		}
	}
	if len(prefixes) > 0 {
		rules = append(rules, netpolicy.Rule{Name: ownField + name, Allow: allow, Addresses: netpolicy.SetOf(prefixes...)})
	}
	if len(domains) > 0 {
		rules = append(rules, netpolicy.Rule{Name: ownField + name, Allow: true, Domains: domains})
	}
	return rules
}

func (p *problems) domain(path *field.Path, text string) netpolicy.Domain {
	domain, err := netpolicy.ParseDomain(text)
	if netpolicy.LooksLikeAddress(text) {
		p.add(path, text, "must be a domain such as example.org, and not an address")
	} else {
		p.check(path, withoutCredentials(text), err)
	}
	return domain
}

// withoutCredentials is for a field into which a URL with a password may have been pasted.
func withoutCredentials(text string) string {
	if at := strings.LastIndex(text, "@"); at >= 0 {
		return "..." + text[at:]
	}
	return text
}
