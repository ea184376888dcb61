//go:build linux

package model

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// showTables follows print_table and, for -vv, print_tstats in sbin/pfctl/pfctl_table.c. Hits are not counted.
func (p *pfctl) showTables() {
	s := p.rulesets[p.anchor]
	for _, name := range slices.Sorted(maps.Keys(s.tables)) {
		users := s.usersOf(name)
		if p.given.has('v') {
			p.printf("%s\t", map[bool]string{false: "-pa----", true: "--a-r--"}[users > 0])
		}
		if p.printf("%s\n", name); len(p.given['v']) < 2 {
			continue
		}
		p.printf("\tAddresses:   %d\n\tCleared:     %s\n", len(s.tables[name].entries), p.since.Format(time.ANSIC))
		p.printf("\tReferences:  [ Anchors: %-18d Rules: %-18d ]\n\tEvaluations: [ NoMatch: %-18[1]d Match: %-18[1]d ]\n", 0, users)
		for kind := range strings.FieldsSeq("In/Block: In/Pass: In/XPass: Out/Block: Out/Pass: Out/XPass:") {
			p.printf("\t%-12s [ Packets: %-18[2]d Bytes: %-18[2]d ]\n", kind, 0)
		}
	}
}

// tableCommand is pfctl_table. A constant table can be killed, but not changed (pfr_clr_addrs in sys/netpfil/pf/pf_table.c).
func (p *pfctl) tableCommand(words []string) error {
	command, name, s := p.given.last('T'), p.given.last('t'), p.rulesets[p.anchor]
	found, defined := s.tables[name]
	switch {
	case !hasWord("test flush kill", command) || name == "" || p.given.has('v'):
		return p.notModelled()
	case !defined:
		return p.exit(255, "Table does not exist.")
	case command == "test":
		return p.testTable(found.entries, words)
	case command == "kill":
		delete(s.tables, name)
		p.report("1 table deleted.")
	case found.constant:
		return p.exit(255, "Operation not permitted.")
	default:
		p.report("%d addresses deleted.", len(found.entries))
		found.entries = nil
		s.tables[name] = found
	}
	return nil
}

// testTable exits with 2 unless every address is in the table.
func (p *pfctl) testTable(prefixes []netip.Prefix, words []string) error {
	matches := 0
	for _, word := range words {
		address, err := netip.ParseAddr(word)
		if err != nil {
			return p.notModelled()
		}
		if slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) }) {
			matches++
		}
	}
	if p.report("%d/%d addresses match.", matches, len(words)); matches < len(words) {
		return exitStatus(2)
	}
	return nil
}
