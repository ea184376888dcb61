//go:build linux

package model

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// show is pfctl -s. Only for Anchors and Tables is a missing anchor a failure.
func (p *pfctl) show() error {
	what := abbreviated("ether nat queue rules Anchors Sources states info Interfaces labels timeouts memory Tables osfp Running all creatorids", p.given.last('s'))
	switch missing := !p.exists(p.anchor); {
	case what == "Tables" && !missing:
		p.showTables()
		return nil
	case len(p.given['v']) > 1 || p.given.has('v') && hasWord("states info", what):
		return p.notModelled()
	case missing && hasWord("Anchors Tables", what):
		return p.fail("Anchor does not exist")
	case missing && hasWord("rules labels", what):
		p.warn("Anchor does not exist")
		return nil
	case missing && what == "nat":
		p.warn("DIOCGETRULES: Invalid argument")
		return nil
	}
	switch what {
	case "":
		return p.fail("Unknown show modifier '%s'", p.given.last('s'))
	case "rules":
		return p.showRules(scrubKind, filterKind)
	case "nat":
		return p.showRules(natKind, rdrKind)
	case "labels":
		return p.showLabels()
	case "Interfaces":
		return p.showInterfaces()
	case "info":
		return p.showInfo()
	case "Anchors":
		// pfctl_walk_anchors goes all the way down.
		for _, anchor := range p.anchors() {
			if anchor != reservedAnchor && (p.anchor == mainRuleset || beneath(anchor, p.anchor)) {
				p.printf("  %s\n", anchor)
			}
		}
	case "memory":
		for name := range strings.FieldsSeq(limitNames) {
			p.printf("%-13s hard limit %8d\n", name, p.limits[name])
		}
	case "states":
		states, err := p.states()
		for _, s := range states {
			p.printf("%s\n", s)
		}
		return err
	case "Running":
		if p.printf("%s\n", p.status()); !p.enabled {
			return errExit
		}
	default:
		return p.notModelled()
	}
	return nil
}

func (p *pfctl) status() string {
	return map[bool]string{true: "Enabled", false: "Disabled"}[p.enabled]
}

// tally is a rule's counters. Its packets include those of its states.
type tally struct {
	in, out      counter
	won, created uint64
}

func tallyOf(r *rule, counters map[string]counter) tally {
	t := tally{in: counters[counterName(r, "in")], out: counters[counterName(r, "out")], won: counters[counterName(r, "won")].Packets}
	if r.stateful || r.target != (endpoint{}) {
		t.created = t.won
	}
	return t
}

// showRules has pfctl_print_rule_counters for -v.
func (p *pfctl) showRules(kinds ...string) error {
	rules := p.rulesets[p.anchor].ofKind(kinds...)
	if !p.given.has('v') {
		for _, r := range rules {
			p.printf("%s\n", r)
		}
		return nil
	}
	counters, countersErr := readCounters()
	states, statesErr := p.states()
	current := map[*rule]int{}
	for _, s := range states {
		current[s.rule]++
	}
	for _, r := range rules {
		t := tallyOf(r, counters)
		p.printf("%s\n  [ Evaluations: %-8d  Packets: %-8d  Bytes: %-10d  States: %-6d]\n", r, t.won, t.in.Packets+t.out.Packets, t.in.Bytes+t.out.Bytes, current[r])
		p.printf("  [ Source Nodes: %-6[1]d Limit: %-6[1]d NAT/RDR: %-6[1]d Route: %-6[1]d ]\n", 0)
		p.printf("  [ Inserted: uid 0 pid %d State Creations: %-6d]\n", os.Getpid(), t.created)
	}
	return errors.Join(countersErr, statesErr)
}

func (p *pfctl) showLabels() error {
	counters, err := readCounters()
	for _, r := range p.rulesets[p.anchor].ofKind(filterKind) {
		if t := tallyOf(r, counters); len(r.labels) > 0 {
			p.printf("%s %d %d %d %d %d %d %d %d\n", strings.Join(r.labels, " "), t.won,
				t.in.Packets+t.out.Packets, t.in.Bytes+t.out.Bytes, t.in.Packets, t.in.Bytes, t.out.Packets, t.out.Bytes, t.created)
		}
	}
	return err
}

// showInterfaces is print_iface in sbin/pfctl/pfctl_table.c, over interfaces, groups and the names in rules.
func (p *pfctl) showInterfaces() error {
	links, err := redump(p.stack.LinkList)
	skipped := map[string]bool{"all": false}
	for _, s := range p.rulesets {
		for _, r := range s.rules {
			skipped[r.on] = false
		}
	}
	delete(skipped, "")
	for _, link := range links {
		n := p.stack.nicOf(link)
		for _, group := range n.groups {
			skipped[group] = false
		}
		skipped[n.name] = slices.ContainsFunc(p.skipped, n.inGroup)
	}
	for _, name := range p.skipped {
		skipped[name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(skipped)) {
		if skipped[name] && p.given.has('v') {
			name += " (skip)"
		}
		p.printf("%s\n", name)
	}
	return err
}

// showInfo is the start of print_status in sbin/pfctl/pfctl_parser.c. The totals that follow it are not kept.
func (p *pfctl) showInfo() error {
	status := "Status: " + p.status()
	if !p.since.IsZero() {
		seconds := int(time.Since(p.since).Seconds())
		status += fmt.Sprintf(" for %d days %02d:%02d:%02d", seconds/86400, seconds/3600%24, seconds/60%60, seconds%60)
	}
	states, err := p.states()
	p.printf("%-44s%15s\n\n%-27s %14s %16s\n", status, "Debug: Urgent", "State Table", "Total", "Rate")
	p.printf("  %-25s %14d %14s\n", "current entries", len(states), "")
	return err
}
