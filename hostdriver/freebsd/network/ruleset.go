package network

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// The lines that the owner's pf.conf needs. config/freebsd/pf.conf has them with their reasons.
const (
	natAnchorLine = `nat-anchor "` + parentAnchor + `/*"`
	rdrAnchorLine = `rdr-anchor "` + parentAnchor + `/*"`
	anchorLine    = `anchor "` + parentAnchor + `/*"`
	fallbackLine  = "block drop quick on " + Group + " all"

	reload = "then run: pfctl -f /etc/pf.conf"
)

// unfiltered says why pf would not hold sandboxes to their rules, and what mends that.
type unfiltered struct {
	problem, fix string
}

func (u *unfiltered) Error() string {
	return u.problem + ", so no sandbox gets traffic: " + u.fix
}

// mainRuleset is the owner's, as pfctl shows it.
type mainRuleset struct {
	translations, rules []string
}

// checkRuleset fails with *unfiltered unless every packet on a link meets its anchor, or else a block.
func (p pf) checkRuleset(ctx context.Context) (mainRuleset, error) {
	_, err := p.run(ctx, "-s", "Running")
	if _, off := errors.AsType[*kernel.ExitError](err); off {
		return mainRuleset{}, &unfiltered{"pf is off", "sysrc pf_enable=YES && service pf start"}
	}
	translations, translationsErr := p.run(ctx, "-s", "nat")
	rules, rulesErr := p.run(ctx, "-s", "rules")
	interfaces, interfacesErr := p.run(ctx, "-v", "-s", "Interfaces")
	if err := errors.Join(err, translationsErr, rulesErr, interfacesErr); err != nil {
		return mainRuleset{}, err
	}
	main := mainRuleset{lines(translations), lines(rules)}
	return main, judgeRuleset(main.translations, main.rules, lines(interfaces))
}

// aboveAnchors are the filter rules that come before Coppice's.
func (m mainRuleset) aboveAnchors() []string {
	return m.rules[:max(slices.Index(m.rules, anchorLine+" all"), 0)]
}

// earlyBlock finds a rule that a pass in Coppice's anchors would overrule.
func (m mainRuleset) earlyBlock() string {
	for _, rule := range m.aboveAnchors() {
		words := strings.Fields(rule)
		if len(words) > 1 && (words[0] == "anchor" || words[0] == "block" && !slices.Contains(words, "quick")) && !slices.Contains(words, "in") {
			return rule
		}
	}
	return ""
}

func lines(text string) []string {
	return strings.Split(strings.TrimSpace(text), "\n")
}

// judgeRuleset reads what pfctl shows, which is a rule with its defaults spelt out.
func judgeRuleset(translations, rules, interfaces []string) error {
	for _, line := range []string{natAnchorLine, rdrAnchorLine} {
		if !slices.Contains(translations, line+" all") {
			return &unfiltered{"the main ruleset lacks " + line, fmt.Sprintf("add `%s` to /etc/pf.conf before its filter rules, %s", line, reload)}
		}
	}
	placement := fmt.Sprintf("put `%s` and `%s` before the other filter rules of /etc/pf.conf, %s", anchorLine, fallbackLine, reload)
	anchor, fallback := slices.Index(rules, anchorLine+" all"), slices.Index(rules, fallbackLine)
	switch {
	case anchor < 0:
		return &unfiltered{"the main ruleset lacks " + anchorLine, placement}
	case fallback < anchor:
		return &unfiltered{fmt.Sprintf("the main ruleset lacks `%s` after its %s", fallbackLine, anchorLine), placement}
	}
	for i, rule := range slices.Concat(translations, rules[:fallback]) {
		if i != len(translations)+anchor && mayPassLinks(rule) {
			return &unfiltered{fmt.Sprintf("the rule `%s` could pass a sandbox's packets before its own rules do", rule),
				"bind it to an interface with `on`, or move it after Coppice's lines, " + reload}
		}
	}
	for _, line := range interfaces {
		if name, skipped := strings.CutSuffix(line, " (skip)"); skipped && mayNameLinks(name) {
			return &unfiltered{"pf skips " + name, "take it out of `set skip on` in /etc/pf.conf, " + reload}
		}
	}
	return nil
}

// mayPassLinks reports whether a rule could end the evaluation of a packet on a link with a pass.
func mayPassLinks(rule string) bool {
	words := strings.Fields(rule)
	if len(words) < 2 {
		return false
	}
	final := words[0] == "anchor" || words[0] == "pass" && slices.Contains(words, "quick") || words[0] == "rdr" && words[1] == "pass"
	return final && mayMatchLinks(words)
}

func mayMatchLinks(words []string) bool {
	on := slices.Index(words[:len(words)-1], "on")
	if on >= 0 && words[on+1] == "!" {
		return on+2 >= len(words) || words[on+2] != Group
	}
	return on < 0 || mayNameLinks(words[on+1])
}

// findFloating names a rule that leaves the states on the uplink open to packets from any interface.
func (m mainRuleset) findFloating() error {
	const harm = "so a sandbox that guesses the ports of another's flow can forge replies in it"
	for _, rule := range m.rules {
		if words := strings.Fields(rule); len(words) > 1 && words[0] == "pass" && !slices.Contains(words, "in") && !strings.Contains(rule, "if-bound") {
			return fmt.Errorf("`%s` makes states that float, %s", rule, harm)
		}
	}
	if rule := m.earlyBlock(); rule != "" && !slices.ContainsFunc(m.rules, func(rule string) bool { return strings.Contains(rule, "if-bound") }) {
		return fmt.Errorf("`%s` comes before Coppice's lines and keeps it from binding NAT's states, %s", rule, harm)
	}
	return nil
}

var translating = []string{"rdr", "nat", "binat", "nat-anchor", "binat-anchor"}

// findConflict names a rule that could break what a sandbox's own rules allow, or an anchor whose rules Coppice does not see.
func (m mainRuleset) findConflict() error {
	for _, rule := range slices.Concat(m.translations, m.aboveAnchors()) {
		switch words := strings.Fields(rule); {
		case len(words) < 2 || !mayMatchLinks(words) || rule == natAnchorLine+" all" || rule == rdrAnchorLine+" all":
		case words[0] == "rdr-anchor":
			return fmt.Errorf("`%s` could hold an `rdr pass`, which would take a sandbox's packets past its own rules", rule)
		case slices.Contains(translating, words[0]) || slices.Contains(words, "rdr-to") || slices.Contains(words, "nat-to"):
			return fmt.Errorf("`%s` could translate packets on a sandbox's link, and so take them from the resolver, the proxy or another sandbox", rule)
		case slices.Contains(words, "tag"):
			return fmt.Errorf("`%s` could replace the tag by which a sandbox's DNS, proxied flows and published ports pass", rule)
		case words[0] == "block" && slices.Contains(words, "quick") && (slices.Contains(words, "all") || strings.Contains(rule, " from any to any")):
			return fmt.Errorf("`%s` could block a sandbox's packets before its own rules see them", rule)
		}
	}
	return nil
}

func mayNameLinks(name string) bool {
	return name == "all" || name == "epair" || name == Group || strings.HasPrefix(name, linkPrefix) && len(name) > len("cpsw99")
}
