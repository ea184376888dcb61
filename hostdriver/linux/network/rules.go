//go:build linux

package network

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	dnsPort                = 53
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136

	// closedRulePrefix and a subnet name a rule that closes it.
	closedRulePrefix = "refuse to "
)

// ruleset is an installation's nftables table.
type ruleset struct {
	table         string
	linkPrefix    string
	subnets       []netip.Prefix
	gateway       netip.Addr
	resolverPorts map[byte]uint16
	separate      separate
	// wholeAt is the generation at which the table was last seen whole.
	wholeAt string
}

type chain struct {
	nftables.Chain
	rules []namedRule
}

// namedRule carries its name as a comment, which `coppice diagnose` and nft show.
type namedRule struct {
	name        string
	expressions []expr.Any
}

// rule counts the packets that reach its last phrase, which acts on them.
func rule(name string, phrases ...[]expr.Any) namedRule {
	return namedRule{name, slices.Concat(slices.Insert(phrases, len(phrases)-1, count())...)}
}

func (r ruleset) chains() []chain {
	fromSandbox := linkNamed(expr.MetaKeyIIFNAME, r.linkPrefix)
	toSandbox := linkNamed(expr.MetaKeyOIFNAME, r.linkPrefix)
	toGateway := destination(netip.PrefixFrom(r.gateway, r.gateway.BitLen()))
	refuseSealed := rule("refuse a sandbox without internet access", notInGroup(openGroup), goTo(hostdriver.RefusedNoInternet))

	input := []namedRule{
		rule("pass replies to the host", isReply(), accept()),
		rule("pass neighbour solicitations", icmp6Type(neighbourSolicitation), accept()),
		rule("pass neighbour advertisements", icmp6Type(neighbourAdvertisement), accept()),
		refuseSealed,
	}
	var redirects, strangers []namedRule
	for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		port, dns := r.resolverPorts[protocol], "DNS over "+protocolName(protocol)
		redirects = append(redirects, rule("redirect "+dns, fromSandbox, toGateway, destinationPort(protocol, dnsPort), redirect(port)))
		input = append(input, rule("pass "+dns, toGateway, destinationPort(protocol, port), accept()))
		// A neighbour on the host's network must not use the resolver.
		strangers = append(strangers, rule("drop other machines' "+dns, toGateway, destinationPort(protocol, port), isOriginal(), drop()))
	}
	input = append(input, rule("refuse all else to the host", goTo(hostdriver.RefusedHost)))

	egress := []namedRule{refuseSealed}
	for _, closed := range slices.Concat(hostdriver.PrivateRanges, r.subnets) {
		egress = append(egress, rule(closedRulePrefix+closed.String(), destination(closed), goTo(hostdriver.RefusedPrivate)))
	}
	egress = append(egress, rule("pass all else", accept()))

	marks := []namedRule{
		rule("drop forged sources", fromSandbox, sourceIsForged(), goTo(hostdriver.RefusedForged)),
		rule("mark sandboxes' packets as filtered", fromSandbox, addMark(filteredMark)),
	}
	for _, subnet := range r.subnets {
		// Behind a VPN, say. The guard knows only addresses, and would shut them out.
		marks = append(marks, rule("mark other machines in "+subnet.String(), linkNotNamed(expr.MetaKeyIIFNAME, hostdriver.LinkPrefix), source(subnet), addMark(filteredMark)))
	}
	forward := []namedRule{
		rule("send sandboxes' packets to to-outside", fromSandbox, goTo("to-outside")),
		rule("pass replies to sandboxes", toSandbox, isReply(), accept()),
		rule("drop all else to sandboxes", toSandbox, goTo(hostdriver.RefusedInbound)),
	}
	forward = slices.Concat(forward, keepApart(unix.NFPROTO_IPV4, r.separate[forwarding4]), keepApart(unix.NFPROTO_IPV6, r.separate[forwarding6]))

	hooked := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority, rules ...namedRule) chain {
		return chain{nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: priority}, rules}
	}
	return []chain{
		// Refusing, not dropping, makes a blocked connection fail at once.
		{nftables.Chain{Name: "refuse"}, []namedRule{
			rule("answer TCP with a reset", protocolIs(unix.IPPROTO_TCP), resetTCP()),
			rule("answer all else as unreachable", unreachable()),
		}},
		recording(hostdriver.RefusedNoInternet, expr.MetaKeyIIFNAME, goTo("refuse")),
		recording(hostdriver.RefusedHost, expr.MetaKeyIIFNAME, goTo("refuse")),
		recording(hostdriver.RefusedPrivate, expr.MetaKeyIIFNAME, goTo("refuse")),
		recording(hostdriver.RefusedForged, expr.MetaKeyIIFNAME, drop()),
		recording(hostdriver.RefusedInbound, expr.MetaKeyOIFNAME, drop()),
		{nftables.Chain{Name: "to-host"}, input},
		{nftables.Chain{Name: "to-outside"}, egress},
		hooked("prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw, marks...),
		hooked("dns", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest, redirects...),
		hooked("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter,
			slices.Insert(strangers, 0, rule("send sandboxes' packets to to-host", fromSandbox, goTo("to-host")))...),
		hooked("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter, forward...),
		hooked("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource,
			rule("translate sandboxes' addresses", fromSandbox, masquerade())),
	}
}

// keepApart spares packets that stay on one interface, as those of a bridge do.
func keepApart(family byte, names []string) (rules []namedRule) {
	for _, from := range names {
		for _, to := range names {
			if from != to {
				rules = append(rules, rule("keep the host from routing "+from+" to "+to,
					familyIs(family), linkNamed(expr.MetaKeyIIFNAME, from+"\x00"), linkNamed(expr.MetaKeyOIFNAME, to+"\x00"), drop()))
			}
		}
	}
	return rules
}

// ensure replaces the table in one transaction if it is not whole, or if forced.
func (r *ruleset) ensure(force bool) (changed bool, err error) {
	now, err := generation()
	if err != nil || !force && now == r.wholeAt {
		return false, err
	}
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.CloseLasting() }()
	table := &nftables.Table{Name: r.table, Family: nftables.TableFamilyINet}
	chains := r.chains()
	damaged := func(c chain) bool {
		rules, err := conn.GetRules(table, &c.Chain)
		return err != nil || len(rules) != len(c.rules)
	}
	if !force && !slices.ContainsFunc(chains, damaged) {
		r.wholeAt = now
		return false, nil
	}
	// Adding first makes the deletion succeed whether or not the table exists.
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
	for _, set := range recordSets(table) {
		if err := conn.AddSet(set, nil); err != nil {
			return false, err
		}
	}
	for _, c := range chains {
		c.Table = table
		added := conn.AddChain(&c.Chain)
		for _, rule := range c.rules {
			stored := &nftables.Rule{Table: table, Chain: added, Exprs: rule.expressions}
			if rule.name != "" {
				stored.UserData = userdata.AppendString(nil, userdata.TypeComment, rule.name)
			}
			conn.AddRule(stored)
		}
	}
	return true, conn.Flush()
}

// generation changes with every change to any table, and costs far less to read than our rules do.
func generation() (string, error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	request.AddData(&nl.Nfgenmsg{})
	replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return "", err
	}
	// The header and the first attribute, which is the number. The rest names the caller.
	return string(replies[0][:nl.SizeofNfgenmsg+8]), nil
}

func (r ruleset) remove() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(conn.AddTable(&nftables.Table{Name: r.table, Family: nftables.TableFamilyINet}))
	return conn.Flush()
}

// othersExist reports whether another installation has a table.
func (r ruleset) othersExist() (bool, error) {
	tables, err := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyINet)
	return slices.ContainsFunc(tables, func(table *nftables.Table) bool {
		return table.Name != r.table && strings.HasPrefix(table.Name, "coppice-")
	}), err
}
