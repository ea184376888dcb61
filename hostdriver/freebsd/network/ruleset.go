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

// checkRuleset fails with *unfiltered unless every packet on a link meets its anchor, or else a block.
func (p pf) checkRuleset(ctx context.Context) error {
	_, err := p.run(ctx, "-s", "Running")
	if _, off := errors.AsType[*kernel.ExitError](err); off {
		return &unfiltered{"pf is off", "sysrc pf_enable=YES && service pf start"}
	}
	translations, translationsErr := p.run(ctx, "-s", "nat")
	rules, rulesErr := p.run(ctx, "-s", "rules")
	interfaces, interfacesErr := p.run(ctx, "-v", "-s", "Interfaces")
	if err := errors.Join(err, translationsErr, rulesErr, interfacesErr); err != nil {
		return err
	}
	return judgeRuleset(lines(translations), lines(rules), lines(interfaces))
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
	on := slices.Index(words[:len(words)-1], "on")
	return final && (on < 0 || words[on+1] == "!" || mayNameLinks(words[on+1]))
}

func mayNameLinks(name string) bool {
	return name == "all" || name == "epair" || name == Group || strings.HasPrefix(name, linkPrefix) && len(name) > len("cpsw99")
}
