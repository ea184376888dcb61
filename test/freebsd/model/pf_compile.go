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

// A packet's mark has its tag, and above that the last rule to match it that was not quick.
const tagMask, lastMatchShift = 0xffff, 16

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
	links []netlink.Link
	out   program
	// part is what the next rules belong to: an anchor, or the interface of some states.
	part     string
	counters map[string]bool
	making   map[origin]bool
	err      error
}

func (c *compiler) emit(chain string, words ...string) {
	c.out.add(chain+"_"+c.direction, c.part, strings.Join(words, " "))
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
		found, _ := c.table(anchor, a.table)
		all = slices.Clip(found.entries)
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

func protocolMatch(s step, family string) string {
	match := "meta nfproto " + nftFamilies[family].name
	if s.proto != "" {
		match += fmt.Sprint(" meta l4proto ", map[string]int{"icmp": 1, "tcp": 6, "udp": 17, "ipv6-icmp": 58}[s.proto])
	}
	return match
}

// conditions returns false if nothing of the family can match.
func (c *compiler) conditions(s step, family string) (string, bool) {
	words := []string{protocolMatch(s, family)}
	for _, r := range append(slices.Clip(s.callers), caller{rule: s.rule}) {
		if cmp.Or(r.direction, c.direction) != c.direction || cmp.Or(r.family, family) != family {
			return "", false
		}
		if r.on != "" {
			words = append(words, c.onInterfaces(c.members(r.on), r.notOn))
		}
	}
	for i, end := range []endpoint{s.from, s.to} {
		side := "sd"[i : i+1]
		if end.ports.given {
			words = append(words, fmt.Sprintf("%[1]s %[2]sport >= %[3]d %[1]s %[2]sport <= %[4]d", s.proto, side, end.ports.first, end.ports.last))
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
		words = append(words, fmt.Sprint("meta mark & ", tagMask, operator(s.notTagged), c.tagNumber(s.tagged)))
	}
	return strings.Join(words, " "), true
}

func (c *compiler) setState(half int, o origin) string {
	c.making[o] = true
	return fmt.Sprintf("ct mark set ct mark & %#x | %#x", ^uint32(halfMask<<half), c.originNumber(o)<<half)
}

func (c *compiler) setTag(tag string) string {
	if tag == "" {
		return ""
	}
	return fmt.Sprint("meta mark set ", c.tagNumber(tag))
}

// passOrDrop drops what a rule sends to a pipe that does not exist (dummynet_io in sys/netpfil/ipfw/ip_dn_io.c, and pf_dummynet_route).
func (c *compiler) passOrDrop(r *rule) string {
	if number := r.pipeFor(c.direction); number != 0 {
		if _, exists := c.pipes[number]; !exists {
			return "drop"
		}
	}
	return "accept"
}

// filter gives the verdict of a rule that has won. A refusal is a reset for TCP, nothing for ICMP, and else port unreachable.
func (c *compiler) filter(s step, match string) {
	counted := c.count(s.rule, "won") + " " + c.count(s.rule, c.direction) + " " + c.logStatement(s)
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
		c.emit("rules", match, counted, c.setTag(s.tag), "accept")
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
		c.emit("rules", match, counted, c.setTag(s.tag), c.passOrDrop(s.rule))
	}
}

// matches are the ways in which a packet can match a rule.
func (c *compiler) matches(s step) (all []string) {
	for _, family := range []string{"inet", "inet6"} {
		switch match, possible := c.conditions(s, family); {
		case !possible:
		case !s.synOnly:
			all = append(all, match)
		case s.proto == "":
			all = append(all, match+" meta l4proto != 6")
			fallthrough
		default:
			all = append(all, match+" meta l4proto 6 tcp flags & (syn | ack) == syn")
		}
	}
	return all
}

// compileFilters is pf_match_rule: each rule that matches leaves its tag, and the first quick one wins, or else the last.
func (c *compiler) compileFilters() {
	c.emit("rules", fmt.Sprint("meta mark set meta mark & ", tagMask))
	var lingering []step
	for _, s := range c.evaluation(filterKind, step{}) {
		c.part = s.anchor
		matches := c.matches(s)
		if !s.quick && len(matches) > 0 {
			lingering = append(lingering, s)
		}
		for _, match := range matches {
			if s.quick {
				c.filter(s, match)
			} else {
				c.emit("rules", match, c.setTag(s.tag), fmt.Sprint("meta mark set meta mark & ", tagMask, " | ", len(lingering)<<lastMatchShift))
			}
		}
	}
	for i, s := range lingering {
		c.part = s.anchor
		c.filter(s, fmt.Sprint("meta mark & ", ^uint32(tagMask), " == ", (i+1)<<lastMatchShift))
	}
}

func (c *compiler) compileRules() {
	for _, name := range c.skipped {
		for _, chain := range []string{"translate", "filter"} {
			c.emit(chain, c.onInterfaces(c.members(name), false), "accept")
		}
	}
	c.compileTranslations()
	c.compileFilters()
	c.part = mainRuleset
	c.emit("rules", "ct direction original ct status", c.translated, c.setState(c.opened, origin{rule: defaultRule}))
}

// compileStates passes a packet that has a state before any rule is read (pf.conf(5)).
func (c *compiler) compileStates() {
	if c.direction == "out" {
		c.emit("filter", fmt.Sprint("meta mark ", ownReply), "accept")
	}
	present := c.members("all")
	for _, o := range slices.SortedStableFunc(slices.Values(c.origins), func(a, b origin) int { return cmp.Compare(a.bound, b.bound) }) {
		if o.rule == nil {
			continue
		}
		c.part = o.bound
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
			has := fmt.Sprintf("ct direction %s ct mark & %#x == %#x", []string{"original", "reply"}[j], halfMask<<half, c.originNumber(o)<<half)
			c.emit("filter", has, strings.Join(words, " "), c.setTag(o.tag()), c.passOrDrop(o.rule))
		}
	}
	c.part = mainRuleset
	c.emit("filter", "jump rules_"+c.direction)
}

// compile returns no rules while pf is off.
func (f *firewall) compile() (compiled program, counters map[string]bool, err error) {
	c := &compiler{firewall: f, out: program{}, counters: map[string]bool{}, making: map[origin]bool{}}
	if f.making = c.making; !f.enabled {
		return nil, c.counters, nil
	}
	if c.links, err = redump(f.stack.LinkList); err != nil {
		return nil, nil, err
	}
	for _, compile := range []func(){c.compileRules, c.compileStates} {
		for _, c.hook = range hooks {
			compile()
		}
	}
	if len(f.origins) > halfMask {
		return nil, nil, notModelled("more than %d stateful rules at once", halfMask)
	}
	return c.out, c.counters, c.err
}
