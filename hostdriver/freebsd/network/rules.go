package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"coppice.dev/coppice/hostdriver"
)

// Only ids, netip values, numbers and checked interface names enter a rule: pf would look up any other word as a host's name.

const (
	// parentAnchor and Group are the names that the owner's pf.conf uses.
	parentAnchor = "coppice"
	// Group holds the host's end of every link.
	Group = "coppice"

	dnsTag = "coppice-dns"
	// maxStates keeps one sandbox from filling the host's state table.
	maxStates    = 8192
	maxDNSStates = 1024
)

// undeliverable are the addresses that would reach the host's own listeners without being its own.
var undeliverable = []string{"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/127", "ff00::/8"}

// uplink is where one family's default route leads.
type uplink struct {
	name string
	// bridge is the one that the uplink is a member of, where pf sees its packets.
	bridge string
	mtu    int
}

// translation is an installation's shared anchor.
type translation struct {
	subnet4, subnet6 netip.Prefix
	uplink4, uplink6 uplink
	// group holds this installation's links.
	group            string
	udpPort, tcpPort uint16
}

func (t translation) String() string {
	var rules strings.Builder
	for _, family := range []struct {
		name   string
		subnet netip.Prefix
		uplink uplink
	}{{"inet", t.subnet4, t.uplink4}, {"inet6", t.subnet6, t.uplink6}} {
		for _, on := range []string{family.uplink.name, family.uplink.bridge} {
			if on != "" {
				// In brackets the address follows DHCP, and :0 leaves out aliases and link-local addresses.
				fmt.Fprintf(&rules, "nat on %s %s from %s to any -> (%s:0)\n", on, family.name, family.subnet, family.uplink.name)
			}
		}
	}
	redirect := func(protocol string, port uint16) {
		fmt.Fprintf(&rules, "rdr on %s inet proto %s from %s to %s port 53 tag %s -> 127.0.0.1 port %d\n",
			t.group, protocol, t.subnet4, hostdriver.Gateway(t.subnet4), dnsTag, port)
	}
	redirect("udp", t.udpPort)
	redirect("tcp", t.tcpPort)
	return rules.String()
}

// filter is a sandbox's anchor. It is whole by itself, so that the loss of another anchor opens nothing.
type filter struct {
	// label starts the label of each rule, and link is the host's end.
	label, link      string
	slot             hostdriver.Slot
	subnet4, subnet6 netip.Prefix
	policy           hostdriver.Policy
}

// Labels of the rules that make states.
const outboundLabel, dnsLabel, fromHostLabel = "outbound", "dns", "from-host"

func (f filter) String() string {
	var rules strings.Builder
	add := func(action, match, label string) {
		fmt.Fprintf(&rules, "%s quick on %s %s label \"%s:%s\"\n", action, f.link, match, f.label, label)
	}
	// A floating state would let a neighbour's forged packets past these rules.
	stateful := func(most int) string { return fmt.Sprintf("keep state (if-bound, max %d)", most) }
	const discovery = "inet6 proto icmp6 from any to { fe80::/10, ff02::/16 } icmp6-type { neighbrsol, neighbradv } no state"

	add("pass", discovery, "discovery")
	add("pass out", "from (self) to any keep state (if-bound)", fromHostLabel)
	add("block drop out log", "all", "inbound")
	add("block drop in log", "inet from ! "+f.slot.Address(f.subnet4).String()+" to any", "forged")
	add("block drop in log", "inet6 from ! "+f.slot.Address(f.subnet6).String()+" to any", "forged")
	// Refusing, not dropping, makes a blocked connection fail at once.
	if f.policy.DenyAll {
		add("block return in log", "all", "no-internet")
		return rules.String()
	}
	add("pass in", "inet from any to 127.0.0.1 "+stateful(maxDNSStates)+" tagged "+dnsTag, dnsLabel)
	add("block return in log", "from any to (self)", "host")
	closed := slices.Clone(undeliverable)
	for _, prefix := range slices.Concat(hostdriver.PrivateRanges, []netip.Prefix{f.subnet4, f.subnet6}) {
		closed = append(closed, prefix.String())
	}
	add("block return in log", "from any to { "+strings.Join(closed, ", ")+" }", "private")
	add("pass in", "all "+stateful(maxStates), outboundLabel)
	return rules.String()
}
