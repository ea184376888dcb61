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
	tables map[string]table
	// ticket changes with the rules.
	ticket uint32
}

type table struct {
	entries            []netip.Prefix
	persists, constant bool
}

func (s ruleset) usersOf(table string) (count int) {
	for _, r := range s.rules {
		if r.from.table == table || r.to.table == table {
			count++
		}
	}
	return count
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

	lastTicket uint32
	// lingering are emptied anchors that had tables, until pf_purge_unlinked_rules frees the rules that refer to those.
	lingering map[string]time.Time
	// pipes has dummynet's rates in bits a second, and is nil unless that is loaded.
	pipes map[int]pipe

	// origins are numbered from 1, and a tracked connection's mark holds those of its states. A free number has no rule.
	origins []origin
	// making are those of the rules that nftables holds.
	making map[origin]bool
	// listed are the states that netlink last showed, by id.
	listed map[uint64]state
	tags   []string
	// installed and counters are what nftables holds.
	installed map[string]string
	counters  map[string]bool
}

func newFirewall(s *stack) *firewall {
	return &firewall{stack: s, rulesets: map[string]ruleset{}, limits: defaultLimits, lingering: map[string]time.Time{}, listed: map[uint64]state{}}
}

// store drops each table that no rule uses, unless it persists (pfr_setflags_ktable in sys/netpfil/pf/pf_table.c).
func (f *firewall) store(anchor string, s ruleset) {
	if len(f.rulesets[anchor].tables) > 0 && anchor != mainRuleset {
		f.lingering[anchor] = time.Now().Add(10 * time.Second)
	}
	s.tables = maps.Clone(s.tables)
	maps.DeleteFunc(s.tables, func(name string, t table) bool { return !t.persists && s.usersOf(name) == 0 })
	f.lastTicket++
	s.ticket = f.lastTicket
	if f.rulesets[anchor] = s; len(s.rules)+len(s.tables) == 0 {
		delete(f.rulesets, anchor)
	}
}

// callee is the anchor that a rule names, relative to its own unless it starts with a slash (pf_kanchor_setup in sys/netpfil/pf/pf_ruleset.c).
func callee(anchor string, r *rule) (called string, wildcard bool) {
	called, wildcard = strings.CutSuffix(r.call, "/*")
	if fromRoot, absolute := strings.CutPrefix(called, "/"); absolute {
		return fromRoot, wildcard
	}
	return path.Join(anchor, called), wildcard
}

// anchors lists by name each that holds something, is called, or has a child. pf_remove_if_empty_kruleset drops the rest.
func (f *firewall) anchors(more ...string) []string {
	maps.DeleteFunc(f.lingering, func(_ string, until time.Time) bool { return time.Now().After(until) })
	more = slices.AppendSeq(more, maps.Keys(f.lingering))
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
	callers []caller
}

// caller is a rule that calls anchors, with the one that it has entered.
type caller struct {
	*rule
	entered string
}

// evaluation flattens the rules of a kind. A wildcard takes direct children in order of name, and not the parent's own rules (pf.conf(5)).
func (f *firewall) evaluation(kind string, within step) (steps []step) {
	for _, r := range f.rulesets[within.anchor].ofKind(kind) {
		if r.call == "" {
			steps = append(steps, step{r, within.anchor, within.callers})
			continue
		}
		called, wildcard := callee(within.anchor, r)
		for _, other := range slices.Sorted(maps.Keys(f.rulesets)) {
			if wildcard && path.Dir(other) == called || !wildcard && other == called {
				steps = append(steps, f.evaluation(kind, step{anchor: other, callers: append(slices.Clip(within.callers), caller{r, other})})...)
			}
		}
	}
	return steps
}

// table looks in a rule's own anchor and then in the main ruleset (pf.conf(5)).
func (f *firewall) table(anchor, name string) (table, bool) {
	if own, defined := f.rulesets[anchor].tables[name]; defined {
		return own, true
	}
	shared, defined := f.rulesets[mainRuleset].tables[name]
	return shared, defined
}

// tableEntries counts them all, against the limit.
func (f *firewall) tableEntries() (count int) {
	for _, s := range f.rulesets {
		for _, t := range s.tables {
			count += len(t.entries)
		}
	}
	return count
}
