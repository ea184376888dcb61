//go:build linux

package network

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	dnsPort                = 53
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136
)

// ruleset is an installation's nftables table.
type ruleset struct {
	table         string
	linkPrefix    string
	subnets       []netip.Prefix
	gateway       netip.Addr
	resolverPorts map[byte]uint16
}

type chain struct {
	nftables.Chain
	rules [][]expr.Any
}

func rule(parts ...[]expr.Any) []expr.Any {
	return slices.Concat(parts...)
}

func (r ruleset) chains() []chain {
	fromSandbox := linkNamed(expr.MetaKeyIIFNAME, r.linkPrefix)
	toSandbox := linkNamed(expr.MetaKeyOIFNAME, r.linkPrefix)
	toGateway := destination(netip.PrefixFrom(r.gateway, r.gateway.BitLen()))
	sealed := notInGroup(openGroup)

	input := [][]expr.Any{
		rule(isReply(), accept()),
		rule(icmp6Type(neighbourSolicitation), accept()),
		rule(icmp6Type(neighbourAdvertisement), accept()),
		rule(sealed, goTo("refuse")),
	}
	var redirects [][]expr.Any
	for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		port := r.resolverPorts[protocol]
		redirects = append(redirects, rule(fromSandbox, toGateway, destinationPort(protocol, dnsPort), redirect(port)))
		input = append(input, rule(toGateway, destinationPort(protocol, port), accept()))
	}
	input = append(input, goTo("refuse"))

	egress := [][]expr.Any{rule(sealed, goTo("refuse"))}
	for _, closed := range slices.Concat(hostdriver.PrivateRanges, r.subnets) {
		egress = append(egress, rule(destination(closed), goTo("refuse")))
	}

	hooked := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority, rules ...[]expr.Any) chain {
		return chain{nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: priority}, rules}
	}
	return []chain{
		// Refusing, not dropping, makes a blocked connection fail at once.
		{nftables.Chain{Name: "refuse"}, [][]expr.Any{rule(protocolIs(unix.IPPROTO_TCP), resetTCP()), unreachable()}},
		{nftables.Chain{Name: "to-host"}, input},
		{nftables.Chain{Name: "to-outside"}, egress},
		hooked("prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw,
			rule(fromSandbox, sourceIsForged(), drop()),
			rule(fromSandbox, addMark(filteredMark))),
		hooked("dns", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest, redirects...),
		hooked("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter,
			rule(fromSandbox, goTo("to-host")),
			// A neighbour on the host's network must not use the resolver.
			rule(toGateway, destinationPort(unix.IPPROTO_UDP, r.resolverPorts[unix.IPPROTO_UDP]), isOriginal(), drop()),
			rule(toGateway, destinationPort(unix.IPPROTO_TCP, r.resolverPorts[unix.IPPROTO_TCP]), isOriginal(), drop())),
		hooked("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter,
			rule(fromSandbox, goTo("to-outside")),
			rule(toSandbox, isReply(), accept()),
			rule(toSandbox, drop())),
		hooked("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource,
			rule(fromSandbox, masquerade())),
	}
}

// ensure replaces the table in one transaction if it is not whole, or if forced.
func (r ruleset) ensure(force bool) (changed bool, err error) {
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
		return false, nil
	}
	// Adding first makes the deletion succeed whether or not the table exists.
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
	for _, c := range chains {
		c.Table = table
		added := conn.AddChain(&c.Chain)
		for _, expressions := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: expressions})
		}
	}
	return true, conn.Flush()
}

// remove deletes the table, and reports whether another installation has one.
func (r ruleset) remove() (othersRemain bool, err error) {
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	tables, err := conn.ListTablesOfFamily(nftables.TableFamilyINet)
	if err != nil {
		return false, err
	}
	for _, table := range tables {
		if table.Name == r.table {
			conn.DelTable(table)
		} else if strings.HasPrefix(table.Name, "coppice-") {
			othersRemain = true
		}
	}
	return othersRemain, conn.Flush()
}
