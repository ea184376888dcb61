//go:build linux

package model

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// loadTime is how long another pfctl has to spoil a load.
const loadTime = 2 * time.Millisecond

// mostTableEntries is the default of net.pf.request_maxcount.
const mostTableEntries = 65535

// pfctl is one run of sbin/pfctl/pfctl.c.
type pfctl struct {
	*call
	*firewall
	given  switches
	anchor string
}

// pfctl does what its options ask in main's order, whatever theirs.
func (h *Host) pfctl(c *call, args []string) error {
	given, args, err := c.getopt(args, "a:AdD:eqf:F:ghi:k:K:mMnNOo:Pp:rRs:St:T:vx:z", "adeqfFknostTv")
	if err != nil {
		return err
	}
	p := &pfctl{call: c, firewall: h.pf, given: given, anchor: given.last('a')}
	changes := given.has('f') || given.has('F') || given.has('k') || given.has('e') || given.has('d')
	switch {
	case given.has('t') || given.has('T'):
		if changes || given.has('s') {
			return c.notModelled()
		}
		return p.tableCommand(args)
	case len(args) > 0:
		return c.fail("unknown command line argument: %s ...", args[0])
	case len(given['k']) > 2:
		return c.fail("can only specify -k twice")
	case given.has('o') && abbreviated("none basic profile", given.last('o')) == "":
		return c.fail("Unknown optimization '%s'", given.last('o'))
	case given.has('a') && p.anchor == "":
		return c.fail("anchor name must not be empty")
	case given.has('a') && !changes && !given.has('s'):
		return c.fail("anchors apply to -f, -F, -s, and -T only")
	case changes && strings.Contains("/"+p.anchor, "/_"):
		return c.fail("anchor names beginning with '_' cannot be modified from the command line")
	case given.has('a') && (strings.Contains(p.anchor, "*") || path.Clean("/"+p.anchor) != "/"+p.anchor):
		return c.notModelled()
	case given.has('n') && (given.has('e') || given.has('d') || given.has('F') || given.has('s') || given.has('k')):
		return c.notModelled()
	case given.has('v'):
		// GENERIC lacks it.
		c.note("No ALTQ support in kernel\nALTQ related functions disabled")
	}
	for _, action := range []struct {
		letter byte
		do     func() error
	}{
		{'d', func() error { return p.turn(false) }}, {'s', p.show}, {'F', p.flush}, {'k', p.killStates},
		{'f', func() error { return p.load(h) }}, {'e', func() error { return p.turn(true) }},
	} {
		if given.has(action.letter) {
			if err := action.do(); err != nil {
				return err
			}
		}
	}
	return nil
}

// abbreviated is pfctl_lookup_option: the first word that starts so.
func abbreviated(words, start string) string {
	for word := range strings.FieldsSeq(words) {
		if start != "" && strings.HasPrefix(word, start) {
			return word
		}
	}
	return ""
}

func (p *pfctl) report(format string, args ...any) {
	if !p.given.has('q') {
		p.note(format, args...)
	}
}

func (p *pfctl) turn(on bool) error {
	if p.enabled == on {
		return p.fail("%s", map[bool]string{true: "pf already enabled", false: "pf not enabled"}[on])
	}
	p.enabled, p.since = on, time.Now()
	p.report("pf %s", map[bool]string{true: "enabled", false: "disabled"}[on])
	return nil
}

// load is pfctl_rules. It replaces every kind of rule in one ruleset, leaves other anchors alone, and takes options only for the main one.
func (p *pfctl) load(h *Host) error {
	name, source := "stdin", p.stdin
	if file := p.given.last('f'); file != "-" {
		content, err := os.ReadFile(file)
		if err != nil {
			return p.fail("%s: No such file or directory", file)
		}
		name, source = file, string(content)
	}
	dry := p.given.has('n')
	switch {
	case p.given.has('v'):
		return p.notModelled()
	case len(p.anchor) >= maxAnchorBytes:
		// pfctl keeps the whole path where a name belongs.
		return p.fail("pfctl_rules: strlcpy")
	case !dry && !p.hasRoomFor(p.anchor):
		// DIOCXBEGIN gives EINVAL, and this is all that is said of it.
		return p.fail("pfctl_rules")
	}
	parsed, err := parseConfig(source)
	if mistake, ok := errors.AsType[syntaxError](err); ok {
		if p.note("%s:%s", name, mistake); dry {
			return errExit
		}
		return p.fail("Syntax error in config file: pf rules not loaded")
	}
	if err != nil || dry {
		return err
	}
	// The new entries wait beside the old until the commit (pfr_ina_define).
	entries := p.tableEntries()
	for table, defined := range parsed.tables {
		if entries += len(defined.entries); entries > p.limits["table-entries"] || len(defined.entries) > mostTableEntries {
			p.note("%s:1: cannot define table %s: Cannot allocate memory", name, table)
			return p.fail("Syntax error in config file: pf rules not loaded")
		}
	}
	// Each rule is added under a ticket that all anchors share, so a load that starts meanwhile ends this one (pf_ioctl_addrule).
	if len(parsed.rules) > 0 {
		p.poolTicket++
		ticket := p.poolTicket
		h.mu.Unlock()
		time.Sleep(loadTime)
		h.mu.Lock()
		if ticket != p.poolTicket {
			return p.fail("DIOCADDRULE: Device busy")
		}
	}
	// The kernel takes a rule only once.
	present := map[string]bool{}
	parsed.rules = slices.DeleteFunc(parsed.rules, func(r *rule) (repeated bool) {
		repeated, present[r.identity()] = present[r.identity()], true
		return repeated
	})
	for _, r := range parsed.rules {
		p.lastID++
		r.id = p.lastID
	}
	// A table that the new rules do not define stays for as long as it persists or is used.
	for table, old := range p.rulesets[p.anchor].tables {
		if _, defined := parsed.tables[table]; !defined {
			parsed.tables[table] = old
		}
	}
	if err := p.freeOrigins(); err != nil {
		return err
	}
	p.store(p.anchor, parsed.ruleset)
	if p.anchor == mainRuleset {
		p.skipped, p.limits = parsed.skipped, maps.Clone(defaultLimits)
		maps.Copy(p.limits, parsed.limits)
	}
	return nil
}

func (p *pfctl) flush() error {
	s := p.rulesets[p.anchor]
	what := abbreviated("nat queue rules Sources states info Tables osfp all ethernet Reset", p.given.last('F'))
	switch what {
	case "":
		return p.fail("Unknown flush modifier '%s'", p.given.last('F'))
	case "rules":
		s.rules = s.ofKind(natKind, rdrKind)
		p.report("rules cleared")
	case "nat":
		s.rules = s.ofKind(scrubKind, filterKind)
		p.report("nat cleared")
	case "Tables":
		p.report("%d tables deleted.", len(s.tables))
		s.tables = nil
	case "states":
		// States belong to no anchor.
		killed, err := p.kill(func(state) bool { return true })
		p.report("%d states cleared", killed)
		return err
	case "all":
		if p.anchor != mainRuleset {
			return p.notModelled()
		}
		killed, err := p.kill(func(state) bool { return true })
		p.report("rules cleared\nnat cleared\n%d tables deleted.\n%d states cleared", len(s.tables), killed)
		p.store(mainRuleset, ruleset{})
		p.skipped = nil
		return err
	default:
		return p.notModelled()
	}
	p.store(p.anchor, s)
	return nil
}

// killStates compares addresses as they are on the wire, or after "nat" as they are in the stack. A second address is the destination (pf_killstates_row).
func (p *pfctl) killStates() error {
	keys := p.given['k']
	if keys[0] == "label" {
		switch {
		case len(keys) != 2 || keys[1] == "":
			return p.fail("no label specified")
		case len(keys[1]) >= maxLabelBytes:
			return p.fail("label too long: %s", keys[1])
		}
		killed, err := p.kill(func(s state) bool { return slices.Contains(s.rule.labels, keys[1]) })
		p.report("killed %d states", killed)
		return err
	}
	inStack := keys[0] == "nat" && len(keys) == 2
	if inStack {
		keys = keys[1:]
	}
	var prefixes []netip.Prefix
	for _, key := range keys {
		host, _ := netip.ParseAddr(key)
		network, _ := netip.ParsePrefix(key)
		prefix := cmp.Or(network, netip.PrefixFrom(host, host.BitLen()))
		if !prefix.IsValid() {
			return p.notModelled()
		}
		prefixes = append(prefixes, prefix)
	}
	killed, err := p.kill(func(s state) bool {
		seen := map[bool]tuple{false: s.wire, true: s.stack}[inStack]
		return prefixes[0].Contains(seen.from.Addr()) && (len(prefixes) == 1 || prefixes[1].Contains(seen.to.Addr()))
	})
	p.report("killed %d states from 1 sources and %d destinations", killed, len(prefixes)-1)
	return err
}
