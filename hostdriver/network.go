package hostdriver

import (
	"context"
	"net/netip"
)

// Stack names an instance's network stack: a process in its namespace, or its jail.
type Stack int

// Policy is an instance's own rules. The zero value is the default: everything
// is open except other instances, the host and PrivateRanges.
type Policy struct {
	// DenyAll refuses all that the instance sends, DNS included, except replies to the host.
	DenyAll bool
}

// PrivateRanges are closed to every instance.
var PrivateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("fc00::/7"),
	netip.MustParsePrefix("fe80::/10"),
}

// LinkPrefix starts the name of the host's end of every installation's links.
const LinkPrefix = "cp"

// Link describes an instance's connection to the host.
type Link struct {
	ID     ID
	Slot   Slot
	Stack  Stack
	Policy Policy
}

// Network gives each instance one routed link. An instance whose rules are missing has no traffic.
type Network interface {
	// Maintain puts the shared rules, forwarding and resolver in place. Later calls
	// are quick, and describe each repair. An error says what the operator must do.
	Maintain(ctx context.Context) (repairs []string, err error)
	// Nameserver is the address that instances send DNS queries to.
	Nameserver() netip.Addr
	// Attach makes the link, with its policy in force from the first packet, and
	// returns the instance's addresses. After an error, call Detach.
	Attach(ctx context.Context, link Link) ([]netip.Addr, error)
	// Addresses returns those of a working link, or ErrNotFound if it needs attaching again.
	Addresses(ctx context.Context, link Link) ([]netip.Addr, error)
	// SetPolicy replaces the policy, for open connections too.
	SetPolicy(ctx context.Context, link Link) error
	// Detach removes the link, its rules and the states of its connections.
	Detach(ctx context.Context, id ID) error
	// List returns every instance that has a link or rules.
	List(ctx context.Context) ([]ID, error)
}
