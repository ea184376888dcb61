// Package netpolicy is the neutral form of a sandbox's outbound rules. The proxy and the resolver
// ask a Policy about each flow, and both firewalls are compiled from its Flatten.
// It is not offered to other programs.
package netpolicy

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Policy is all that decides one sandbox's outbound traffic. Once in use it is never changed.
type Policy struct {
	Host Host
	// Shared is what the NetworkPolicies say, or else the host's default. Own is the sandbox's. A flow must pass both.
	Shared, Own Layer
	// HTTP and Inject apply to requests in flows that pass.
	HTTP   []HTTPRule
	Inject []Injection
	// Relay, if set, carries every TCP flow but those to sandboxes.
	Relay *Relay
	// Nameservers are asked in place of the host's.
	Nameservers []netip.AddrPort
}

// Layer is a list in which the first rule that matches decides. The zero value allows all.
type Layer struct {
	Rules []Rule
	// DefaultDeny decides the rest, and DefaultName says where that is written.
	DefaultDeny bool
	DefaultName string
}

// Rule matches flows to one kind of destination: Domains if it has any, or else Addresses.
type Rule struct {
	// Name says where the rule is written, such as "NetworkPolicy a, egress.allow[0]".
	Name  string
	Allow bool
	// Addresses is nil for all.
	Addresses *netipx.IPSet
	// Peers says that Addresses are those of chosen sandboxes. No other rule of Shared opens a sandbox's address.
	Peers   bool
	Domains []Domain
	// Protocols is 0 for all.
	Protocols Protocols
	// Ports is empty for all. Only TCP and UDP have ports.
	Ports []PortRange
}

// Protocols is a set. A flow has one.
type Protocols uint8

// ICMP covers both families, and Other every protocol without a name here.
const (
	TCP Protocols = 1 << iota
	UDP
	ICMP
	Other

	AllProtocols = TCP | UDP | ICMP | Other
)

// PortRange includes both ends.
type PortRange struct {
	First, Last uint16
}

func hasPort(ports []PortRange, port uint16) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(r PortRange) bool { return r.First <= port && port <= r.Last })
}

// HTTPRule limits the requests to a domain.
type HTTPRule struct {
	Name        string
	Domain      Domain
	Allow, Deny []HTTPMatch
	// Own says that the sandbox wrote it, and no NetworkPolicy.
	Own bool
}

// HTTPMatch is v1.HTTPMatch.
type HTTPMatch struct {
	Methods    []string
	PathPrefix string
	Headers    map[string]string
}

// Injection replaces headers of HTTPS requests. Its values may refer to secrets.
type Injection struct {
	Domain  Domain
	Headers map[string]string
}

// Relay is a SOCKS5 server. Its credentials may refer to secrets.
type Relay struct {
	Address, Username, Password string
	TLS                         bool
	ServerName, CACert          string
}

// ReadsRequests is whether some HTTPS is opened, so that the sandbox must trust the host's CA.
func (p *Policy) ReadsRequests() bool {
	return len(p.HTTP) > 0 || len(p.Inject) > 0
}
