//go:build linux

package model

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// While translations are read, a packet's mark has above its tag the one that leads, and the depth of a ruleset that has ended.
const leaderShift, leaderMask, endedShift, endedMask = 16, 0xfff << 16, 28, 0xf << 28

func setMark(field, value uint32) string {
	return fmt.Sprintf("meta mark set meta mark & %#x | %#x", ^field, value)
}

func markIs(field, value uint32) string { return fmt.Sprintf("meta mark & %#x == %#x", field, value) }

// compileTranslations is pf_match_translation_rule in sys/netpfil/pf/pf_lb.c. Unlike what pf.conf(5) says, a match ends only
// its own ruleset. So a later anchor, or a rule after the call, overrules it and inherits its tag. A "no" rule undoes nothing.
func (c *compiler) compileTranslations() {
	steps := c.evaluation(c.translation, step{})
	if len(steps) > leaderMask>>leaderShift {
		c.err = notModelled("%d translations", len(steps))
		return
	}
	c.emit("translate", setMark(^uint32(tagMask), 0))
	var verdicts []func()
	for i, s := range steps {
		// The end of a ruleset counts for nothing outside it.
		if i > 0 && !slices.Equal(s.callers, steps[i-1].callers) {
			c.emit("translate", fmt.Sprintf("meta mark >= %#x", (sharedDepth(s, steps[i-1])+1)<<endedShift), setMark(endedMask, 0))
		}
		field, value, leader := uint32(endedMask), uint32(len(s.callers)+1)<<endedShift, uint32(i+1)<<leaderShift
		translates := !strings.HasPrefix(s.action, "no ")
		if translates {
			field, value = field|leaderMask, value|leader
		}
		if s.tag != "" {
			field, value = field|tagMask, value|uint32(c.tagNumber(s.tag))
		}
		for _, family := range []string{"inet", "inet6"} {
			match, possible := c.conditions(s, family)
			if !possible {
				continue
			}
			c.emit("translate", markIs(endedMask, 0), match, setMark(field, value))
			if translates {
				verdicts = append(verdicts, func() { c.translate(s, family, markIs(leaderMask, leader)+" "+protocolMatch(s, family)) })
			}
		}
	}
	for _, verdict := range verdicts {
		verdict()
	}
	c.emit("translate", setMark(^uint32(tagMask), 0))
}

// sharedDepth counts the rulesets that two steps are both inside, the main one included.
func sharedDepth(a, b step) (depth int) {
	for depth < min(len(a.callers), len(b.callers)) && a.callers[depth] == b.callers[depth] {
		depth++
	}
	return depth + 1
}

// translate carries out the rule that has won.
func (c *compiler) translate(s step, family, match string) {
	words := []string{match, c.count(s.rule, "won"), c.count(s.rule, c.direction), setMark(^uint32(tagMask), 0)}
	if strings.HasSuffix(s.action, " pass") {
		words = append(words, c.setState(c.opened, origin{rule: s.rule}))
	}
	switch targets := c.prefixes(s.anchor, s.target.address, family); {
	case s.target.dynamic != "" && strings.TrimSuffix(s.target.dynamic, ":0") == s.on:
		words = append(words, "masquerade")
	case len(targets) == 0:
		words = append(words, "drop")
	default:
		target := netip.MustParsePrefix(targets[0]).Addr()
		to := target.String()
		if s.target.ports.given {
			to = netip.AddrPortFrom(target, uint16(s.target.ports.first)).String()
		}
		words = append(words, c.translated, nftFamilies[family].header, "to", to)
	}
	c.emit("translate", words...)
}
