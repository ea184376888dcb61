//go:build linux

package model

import (
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	mainRuleset = ""
	// reservedAnchor holds the tables behind addresses in brackets (pfi_dynaddr_setup in sys/netpfil/pf/pf_if.c).
	reservedAnchor = "_pf"
	// limitNames are in the order in which pfctl shows them.
	limitNames = "states src-nodes frags table-entries anchors eth-anchors"
)

// defaultLimits come back with each main ruleset that does not set them.
var defaultLimits = map[string]int{"states": 100000, "src-nodes": 10000, "frags": 5000, "table-entries": 200000, "anchors": 512, "eth-anchors": 512}

// ruleset is the main one or an anchor's.
type ruleset struct {
	rules  []*rule
	tables map[string][]netip.Prefix
}

func (s ruleset) ofKind(kinds ...string) (rules []*rule) {
	for _, kind := range kinds {
		for _, r := range s.rules {
			if r.kind == kind {
				rules = append(rules, r)
			}
		}
	}
	return rules
}

// firewall is pf in the host's stack.
type firewall struct {
	stack   *stack
	enabled bool
	since   time.Time
	// rulesets has those that hold something, by path.
	rulesets map[string]ruleset
	skipped  []string
	limits   map[string]int
	lastID   int
	// poolTicket is V_ticket_pabuf in sys/netpfil/pf/pf_ioctl.c.
	poolTicket int

	// origins are numbered from 1, and a tracked connection's mark holds those of its states.
	origins []origin
	tags    []string
	// script and counters are what nftables holds.
	script   string
	counters map[string]bool
}

func newFirewall(s *stack) *firewall {
	return &firewall{stack: s, rulesets: map[string]ruleset{}, limits: defaultLimits}
}

func (f *firewall) store(anchor string, s ruleset) {
	if f.rulesets[anchor] = s; len(s.rules)+len(s.tables) == 0 {
		delete(f.rulesets, anchor)
	}
}

// callee is the anchor that a rule names, relative to its own (pf_kanchor_setup in sys/netpfil/pf/pf_ruleset.c).
func callee(anchor string, r *rule) (called string, wildcard bool) {
	called, wildcard = strings.CutSuffix(r.call, "/*")
	return path.Join(anchor, called), wildcard
}

// anchors lists by name each that holds something, is called, or has a child. pf_remove_if_empty_kruleset drops the rest.
func (f *firewall) anchors(more ...string) []string {
	for anchor, s := range f.rulesets {
		more = append(more, anchor)
		for _, r := range s.rules {
			if called, _ := callee(anchor, r); r.call != "" {
				more = append(more, called)
			}
			if r.from.dynamic+r.to.dynamic+r.target.dynamic != "" {
				more = append(more, reservedAnchor)
			}
		}
	}
	all := map[string]bool{}
	for _, anchor := range more {
		for ; anchor != mainRuleset && anchor != "."; anchor = path.Dir(anchor) {
			all[anchor] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}

func (f *firewall) exists(anchor string) bool {
	return anchor == mainRuleset || slices.Contains(f.anchors(), anchor)
}

// hasRoomFor is pf_create_kanchor, which any transaction on an anchor needs, even one that empties it.
func (f *firewall) hasRoomFor(anchor string) bool {
	return f.exists(anchor) || len(f.anchors(anchor)) <= f.limits["anchors"]
}

// step is a rule as evaluation meets it.
type step struct {
	*rule
	anchor string
	// callers must match too.
	callers []*rule
}

// evaluation flattens the rules of a kind. A wildcard takes direct children in order of name, and not the parent's own rules (pf.conf(5)).
func (f *firewall) evaluation(anchor, kind string, callers []*rule) (steps []step) {
	for _, r := range f.rulesets[anchor].ofKind(kind) {
		if r.call == "" {
			steps = append(steps, step{r, anchor, callers})
			continue
		}
		called, wildcard := callee(anchor, r)
		for _, other := range slices.Sorted(maps.Keys(f.rulesets)) {
			if wildcard && path.Dir(other) == called || !wildcard && other == called {
				steps = append(steps, f.evaluation(other, kind, append(slices.Clip(callers), r))...)
			}
		}
	}
	return steps
}

// table looks in a rule's own anchor and then in the main ruleset (pf.conf(5)).
func (f *firewall) table(anchor, name string) []netip.Prefix {
	if own, defined := f.rulesets[anchor].tables[name]; defined {
		return own
	}
	return f.rulesets[mainRuleset].tables[name]
}
