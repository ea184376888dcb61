//go:build linux

package network

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// crossing is a way in which sandboxes' packets meet a hook.
type crossing struct {
	hook uint32
	link expr.MetaKey
	// loss is what a drop there costs.
	loss string
}

var crossings = []crossing{
	{unix.NF_INET_FORWARD, expr.MetaKeyIIFNAME, "what sandboxes send"},
	{unix.NF_INET_FORWARD, expr.MetaKeyOIFNAME, "what they receive"},
	{unix.NF_INET_LOCAL_IN, expr.MetaKeyIIFNAME, "their DNS and proxied flows"},
	{unix.NF_INET_LOCAL_OUT, expr.MetaKeyOIFNAME, "the host's answers to them"},
}

// findConflicts finds other firewalls, such as Docker's and ufw's, that drop sandboxes' packets.
// A packet must pass every table, so ours cannot overrule them, and they cannot open what ours refuses.
func findConflicts() (fix string, conflict error) {
	chains, err := new(nftables.Conn).ListChains()
	if err != nil {
		return "", nil
	}
	var problems, fixes []string
	tables := map[nftables.Table]map[string][]loadedRule{}
	for _, c := range chains {
		family, known := familyNames[c.Table.Family]
		if !known || c.Hooknum == nil || c.Type != nftables.ChainTypeFilter || strings.HasPrefix(c.Table.Name, "coppice-") {
			continue
		}
		var losses []string
		for _, way := range crossings {
			if way.hook != uint32(*c.Hooknum) {
				continue
			}
			if tables[*c.Table] == nil {
				tables[*c.Table], _ = listRules(byte(c.Table.Family), c.Table.Name)
			}
			verdict := way.follow(tables[*c.Table], c.Name, 0)
			if verdict == expr.VerdictDrop || verdict != expr.VerdictAccept && dropsByDefault(c) {
				losses, fixes = append(losses, way.loss), append(fixes, way.fix(c, tables[*c.Table]))
			}
		}
		if len(losses) > 0 {
			problems = append(problems, fmt.Sprintf("%s %s %s%s drops %s", family, c.Table.Name, c.Name, keeper(tables[*c.Table]), strings.Join(losses, " and ")))
		}
	}
	legacyProblems, legacyFixes := findLegacyConflicts()
	if problems = append(problems, legacyProblems...); len(problems) == 0 {
		return "", nil
	}
	var distinct []string
	for _, command := range append(fixes, legacyFixes...) {
		if !slices.Contains(distinct, command) {
			distinct = append(distinct, command)
		}
	}
	return strings.Join(distinct, "; "), errors.New(strings.Join(problems, "; "))
}

var familyNames = map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}

// dropsByDefault relies on NF_DROP being 0 in either byte order.
func dropsByDefault(c *nftables.Chain) bool {
	return c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
}

// follow returns what a chain does with every packet of this crossing: accept, drop, or else return. It passes over rules that ask more than the link's name.
func (way crossing) follow(table map[string][]loadedRule, chain string, depth int) expr.VerdictKind {
	const deepest = 16
	dropped := expr.VerdictDrop
	for _, rule := range table[chain] {
		rest := rule.expressions
		if len(rest) > 2 && way.namesLinks(rest[0], rest[1]) {
			rest = rest[2:]
		}
		if len(rest) == 0 || depth > deepest {
			continue
		}
		if len(rest) > 1 {
			// What a chain does after some packets have returned says nothing of ours.
			if last, ok := rest[len(rest)-1].(*expr.Verdict); ok && last.Kind == expr.VerdictReturn {
				dropped = expr.VerdictReturn
			}
			continue
		}
		switch action := rest[0].(type) {
		case *expr.Reject:
			return dropped
		case *expr.Target:
			if action.Name == "REJECT" {
				return dropped
			}
		case *expr.Verdict:
			verdict := action.Kind
			if verdict == expr.VerdictJump || verdict == expr.VerdictGoto {
				verdict = way.follow(table, action.Chain, depth+1)
			}
			if verdict == expr.VerdictDrop {
				return dropped
			}
			if verdict != expr.VerdictContinue && (action.Kind != expr.VerdictJump || verdict != expr.VerdictReturn) {
				return verdict
			}
		}
	}
	return expr.VerdictReturn
}

func (way crossing) namesLinks(load, test expr.Any) bool {
	key, isMeta := load.(*expr.Meta)
	name, isTest := test.(*expr.Cmp)
	return isMeta && isTest && key.Key == way.link && name.Op == expr.CmpOpEq && bytes.Equal(name.Data, []byte(hostdriver.LinkPrefix))
}

func hasChainLike(table map[string][]loadedRule, prefix string) bool {
	for name := range table {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

func keeper(table map[string][]loadedRule) string {
	switch {
	case hasChainLike(table, "ufw"):
		return " (ufw's)"
	case hasChainLike(table, "DOCKER"):
		return " (Docker's)"
	}
	return ""
}

// fix is a command of the tool that keeps the chain.
func (way crossing) fix(c *nftables.Chain, table map[string][]loadedRule) string {
	direction, key := "in", "iifname"
	if way.link == expr.MetaKeyOIFNAME {
		direction, key = "out", "oifname"
	}
	switch {
	case c.Table.Family == nftables.TableFamilyINet || c.Table.Name != "filter" || c.Name != iptablesChains[way.hook]:
		return fmt.Sprintf(`nft 'insert rule %s %s %s %s "%s*" accept'`, familyNames[c.Table.Family], c.Table.Name, c.Name, key, hostdriver.LinkPrefix)
	case hasChainLike(table, "ufw") && way.hook == unix.NF_INET_FORWARD:
		return fmt.Sprintf("ufw route allow %s on %s+", direction, hostdriver.LinkPrefix)
	case hasChainLike(table, "ufw"):
		return fmt.Sprintf("ufw allow %s on %s+", direction, hostdriver.LinkPrefix)
	case c.Table.Family == nftables.TableFamilyIPv6:
		return way.iptablesFix("ip6tables")
	}
	return way.iptablesFix("iptables")
}

var iptablesChains = map[uint32]string{unix.NF_INET_LOCAL_IN: "INPUT", unix.NF_INET_FORWARD: "FORWARD", unix.NF_INET_LOCAL_OUT: "OUTPUT"}

func (way crossing) iptablesFix(tool string) string {
	flag := "-i"
	if way.link == expr.MetaKeyOIFNAME {
		flag = "-o"
	}
	return fmt.Sprintf("%s -I %s %s %s+ -j ACCEPT", tool, iptablesChains[way.hook], flag, hostdriver.LinkPrefix)
}

// findLegacyConflicts names the filter tables of iptables-legacy, whose rules nftables does not show.
func findLegacyConflicts() (problems, fixes []string) {
	for _, family := range []string{"ip", "ip6"} {
		if slices.Contains(strings.Fields(setting("/proc/net/"+family+"_tables_names")), "filter") {
			tool := family + "tables-legacy"
			problems = append(problems, tool+" has a filter table, which cannot be read from here and may drop sandboxes' packets")
			for _, way := range crossings {
				fixes = append(fixes, way.iptablesFix(tool))
			}
		}
	}
	return problems, fixes
}
