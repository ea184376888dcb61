//go:build linux

package model

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// ownReply marks a refusal or an ICMP error of the host's own. pf sends its own past the rules, with M_SKIP_FIREWALL.
const ownReply = 0xffff

// hook is where pf meets packets in one direction. Translation comes before filtering in both (pf.conf(5)).
type hook struct {
	direction, interfaceKey, translation, translated string
	// opened is the half of the mark for a connection whose first packet came this way, and answered is the other.
	opened, answered int
}

var hooks = []hook{
	{"in", "iifname", rdrKind, "dnat", entering, leaving},
	{"out", "oifname", natKind, "snat", leaving, entering},
}

// compiler turns the loaded rules into nftables's.
type compiler struct {
	*firewall
	hook
	links    []netlink.Link
	out      strings.Builder
	counters map[string]bool
	err      error
}

func (c *compiler) emit(chain string, words ...string) {
	fmt.Fprintf(&c.out, "add rule inet pf %s_%s %s\n", chain, c.direction, strings.Join(words, " "))
}

func counterName(r *rule, what string) string { return fmt.Sprintf("rule%d_%s", r.id, what) }

func (c *compiler) count(r *rule, what string) string {
	c.counters[counterName(r, what)] = true
	return "counter name " + counterName(r, what)
}

// members is pfi_kkif_match in sys/netpfil/pf/pf_if.c: a name stands for an interface, even one yet to come, and for a group's members.
func (c *compiler) members(name string) []string {
	names := []string{name}
	for _, link := range c.links {
		if n := c.stack.nicOf(link); n.name != name && n.inGroup(name) {
			names = append(names, n.name)
		}
	}
	return names
}

func (c *compiler) onInterfaces(names []string, not bool) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, `"`+linuxName(name)+`"`)
	}
	return c.interfaceKey + operator(not) + set(quoted)
}

func operator(not bool) string { return map[bool]string{false: " == ", true: " != "}[not] }

func set(items []string) string {
	if len(items) == 1 {
		return items[0]
	}
	return "{ " + strings.Join(items, ", ") + " }"
}

func (c *compiler) tagNumber(name string) int {
	if !slices.Contains(c.tags, name) {
		c.tags = append(c.tags, name)
	}
	return slices.Index(c.tags, name) + 1
}

// prefixes are an address's in one family. With :0, pfi_instance_add takes only the first that is not link-local.
func (c *compiler) prefixes(anchor string, a address, family string) []string {
	all := []netip.Prefix{a.prefix}
	if a.table != "" {
		all = c.table(anchor, a.table)
	}
	name, firstOnly := strings.CutSuffix(a.dynamic, ":0")
	for _, link := range c.links {
		if name == "" || !slices.Contains(c.members(name), c.stack.nicOf(link).name) {
			continue
		}
		found, err := c.stack.addresses(link, netlink.FAMILY_ALL)
		c.err = cmp.Or(c.err, err)
		for _, each := range found {
			if host := addressOf(each.IP); !firstOnly || host.Is4() || !host.IsLinkLocalUnicast() {
				all = append(all, netip.PrefixFrom(host, host.BitLen()))
			}
		}
	}
	var words []string
	for _, prefix := range all {
		if (address{prefix: prefix}).family() == family && (!firstOnly || len(words) == 0) {
			words = append(words, prefix.String())
		}
	}
	return words
}

var nftFamilies = map[string]struct{ name, header string }{"inet": {"ipv4", "ip"}, "inet6": {"ipv6", "ip6"}}

// conditions returns false if nothing of the family can match.
func (c *compiler) conditions(s step, family string) (string, bool) {
	words := []string{"meta nfproto " + nftFamilies[family].name}
	for _, r := range append(slices.Clip(s.callers), s.rule) {
		if cmp.Or(r.direction, c.direction) != c.direction || cmp.Or(r.family, family) != family {
			return "", false
		}
		if r.on != "" {
			words = append(words, c.onInterfaces(c.members(r.on), r.notOn))
		}
	}
	if s.proto != "" {
		number := map[string]int{"icmp": 1, "tcp": 6, "udp": 17, "ipv6-icmp": 58}[s.proto]
		words = append(words, fmt.Sprint("meta l4proto ", number))
	}
	for i, end := range []endpoint{s.from, s.to} {
		side := "sd"[i : i+1]
		if end.port != 0 {
			words = append(words, fmt.Sprintf("%s %sport %d", s.proto, side, end.port))
		}
		if end.address == (address{}) {
			continue
		}
		if end.dynamic == "self" {
			words = append(words, "fib "+side+"addr type"+operator(end.not)+"local")
		} else if prefixes := c.prefixes(s.anchor, end.address, family); len(prefixes) > 0 {
			words = append(words, nftFamilies[family].header+" "+side+"addr"+operator(end.not)+set(prefixes))
		} else if !end.not {
			return "", false
		}
	}
	if s.icmpType != "" {
		words = append(words, fmt.Sprint(map[string]string{"inet": "icmp", "inet6": "icmpv6"}[family], " type ", icmpTypes[family][s.icmpType]))
	}
	if s.tagged != "" {
		words = append(words, fmt.Sprint("meta mark", operator(s.notTagged), c.tagNumber(s.tagged)))
	}
	return strings.Join(words, " "), true
}

func (c *compiler) setState(half int, o origin) string {
	return fmt.Sprintf("ct mark set ct mark & %#x | %#x", ^uint32(halfMask<<half), c.originNumber(o)<<half)
}

// translate takes the first rule that matches.
func (c *compiler) translate(s step, family, match string) {
	words := []string{match, c.count(s.rule, "won"), c.count(s.rule, c.direction)}
	if s.tag != "" {
		words = append(words, fmt.Sprint("meta mark set ", c.tagNumber(s.tag)))
	}
	if strings.HasSuffix(s.action, " pass") {
		words = append(words, c.setState(c.opened, origin{rule: s.rule}))
	}
	switch targets := c.prefixes(s.anchor, s.target.address, family); {
	case strings.HasPrefix(s.action, "no "):
		words = append(words, "accept")
	case s.target.dynamic != "" && strings.TrimSuffix(s.target.dynamic, ":0") == s.on:
		words = append(words, "masquerade")
	case len(targets) == 0:
		words = append(words, "drop")
	default:
		target := netip.MustParsePrefix(targets[0]).Addr()
		to := target.String()
		if s.target.port != 0 {
			to = netip.AddrPortFrom(target, uint16(s.target.port)).String()
		}
		words = append(words, c.translated, nftFamilies[family].header, "to", to)
	}
	c.emit("translate", words...)
}

// filter gives the verdict of a rule that has won. A refusal is a reset for TCP, nothing for ICMP, and else port unreachable.
func (c *compiler) filter(s step, match string) {
	counted := c.count(s.rule, "won") + " " + c.count(s.rule, c.direction)
	switch {
	case s.action == "block return" && c.direction == "in":
		if cmp.Or(s.proto, "tcp") == "tcp" {
			c.emit("rules", match, "meta l4proto 6", counted, "reject with tcp reset")
		}
		c.emit("rules", match, "meta l4proto != { 1, 58 }", counted, "reject")
		c.emit("rules", match, counted, "drop")
	case s.action != "pass":
		c.emit("rules", match, counted, "drop")
	case !s.stateful:
		c.emit("rules", match, counted, "accept")
	default:
		if s.maxStates > 0 {
			c.emit("rules", match, fmt.Sprint("ct count over ", s.maxStates), "drop")
		}
		bindings := []string{""}
		if s.ifBound {
			bindings = c.members(map[bool]string{false: s.on, true: "all"}[s.on == "" || s.notOn])
		}
		for _, bound := range bindings {
			where := match
			if bound != "" {
				where += " " + c.onInterfaces([]string{bound}, false)
			}
			c.emit("rules", where, "ct direction original", c.setState(c.opened, origin{s.rule, bound}))
			c.emit("rules", where, "ct direction reply", c.setState(c.answered, origin{s.rule, bound}))
		}
		c.emit("rules", match, counted, "accept")
	}
}

// decisive orders filter rules so that the first match is pf's choice: the first quick one, or else the last.
func decisive(steps []step) []step {
	lingering := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return s.quick })
	slices.Reverse(lingering)
	return append(slices.DeleteFunc(steps, func(s step) bool { return !s.quick }), lingering...)
}

func (c *compiler) compileRules() {
	for _, name := range c.skipped {
		for _, chain := range []string{"translate", "filter"} {
			c.emit(chain, c.onInterfaces(c.members(name), false), "accept")
		}
	}
	for _, s := range slices.Concat(c.evaluation(mainRuleset, c.translation, nil), decisive(c.evaluation(mainRuleset, filterKind, nil))) {
		for _, family := range []string{"inet", "inet6"} {
			switch match, possible := c.conditions(s, family); {
			case !possible:
			case s.kind != filterKind:
				c.translate(s, family, match)
			case s.synOnly:
				c.filter(s, match+" meta l4proto 6 tcp flags & (syn | ack) == syn")
				if s.proto == "" {
					c.filter(s, match+" meta l4proto != 6")
				}
			default:
				c.filter(s, match)
			}
		}
	}
	c.emit("rules", "ct direction original ct status", c.translated, c.setState(c.opened, origin{rule: defaultRule}))
}

// compileStates passes a packet that has a state before any rule is read (pf.conf(5)).
func (c *compiler) compileStates() {
	if c.direction == "out" {
		c.emit("filter", fmt.Sprint("meta mark ", ownReply), "accept")
	}
	present := c.members("all")
	for i, o := range c.origins {
		var words []string
		if o.bound != "" {
			if !slices.Contains(present, o.bound) {
				continue
			}
			words = append(words, c.onInterfaces([]string{o.bound}, false))
		}
		if c.counters[counterName(o.rule, "won")] {
			words = append(words, c.count(o.rule, c.direction))
		}
		for j, half := range []int{c.opened, c.answered} {
			has := fmt.Sprintf("ct direction %s ct mark & %#x == %#x", []string{"original", "reply"}[j], halfMask<<half, (i+1)<<half)
			c.emit("filter", has, strings.Join(words, " "), "accept")
		}
	}
	c.emit("filter", "goto rules_"+c.direction)
}

// compile returns no rules while pf is off.
func (f *firewall) compile() (script string, counters map[string]bool, err error) {
	c := &compiler{firewall: f, counters: map[string]bool{}}
	if !f.enabled {
		return "", c.counters, nil
	}
	if c.links, err = redump(f.stack.LinkList); err != nil {
		return "", nil, err
	}
	for _, compile := range []func(){c.compileRules, c.compileStates} {
		for _, c.hook = range hooks {
			compile()
		}
	}
	if len(f.origins) > halfMask {
		return "", nil, notModelled("more than %d stateful rules in one host's life", halfMask)
	}
	return c.out.String(), c.counters, c.err
}
