//go:build linux

package model

import (
	"net/netip"
	"strings"
)

// The sections of pf.conf, in the order that check_rulestate in sbin/pfctl/parse.y demands.
const (
	optionSection = iota
	scrubSection
	translationSection
	filterSection
)

// Sizes from sys/netpfil/pf/pf.h, each with its NUL.
const maxAnchorBytes, maxLabelBytes, maxTagBytes, maxTableBytes, maxLabels = 64, 64, 64, 32, 5

// config is a parsed pf.conf.
type config struct {
	ruleset
	skipped []string
	limits  map[string]int
}

// parser follows sbin/pfctl/parse.y.
type parser struct {
	scanner
	config
	section     int
	blockPolicy string
	ifBound     bool
}

func parseConfig(source string) (parsed config, err error) {
	p := &parser{
		scanner:     scanner{tokens: lex(source+"\n", 1), macros: map[string]string{}},
		config:      config{ruleset: ruleset{tables: map[string]table{}}, limits: map[string]int{}},
		blockPolicy: "drop",
	}
	defer func() {
		switch caught := recover().(type) {
		case nil:
		case stopped:
			err = caught.error
		default:
			panic(caught)
		}
	}()
	for len(p.tokens) > 0 {
		if !p.took("\n") {
			p.statement()
			p.expect("\n")
		}
	}
	return p.config, nil
}

func (p *parser) enter(section int) {
	if section < p.section {
		p.refuse("Rules must be in order: options, ethernet, normalization, queueing, translation, filtering")
	}
	p.section = section
}

func (p *parser) statement() {
	p.lacks("altq antispoof binat binat-anchor ether include load match queue")
	switch word := p.take("set", "table", "scrub", "no", "nat", "rdr", "nat-anchor", "rdr-anchor", "anchor", "pass", "block"); word {
	case "set":
		p.enter(optionSection)
		p.option()
	case "table":
		p.table()
	case "scrub":
		p.enter(scrubSection)
		p.scrub()
	case "no", "nat", "rdr":
		p.enter(translationSection)
		p.translation(word)
	case "nat-anchor", "rdr-anchor":
		p.enter(translationSection)
		p.anchorCall(word, strings.TrimSuffix(word, "-anchor"))
	case "anchor":
		p.enter(filterSection)
		p.anchorCall(word, filterKind)
	case "pass", "block":
		p.enter(filterSection)
		p.filter(word)
	default:
		name := p.word()
		p.expect("=")
		p.macros[name] = p.word()
	}
}

func (p *parser) option() {
	p.lacks("debug fail-policy fingerprints hostid keepcounters loginterface optimization require-order ruleset-optimization state-defaults syncookies timeout")
	switch p.expect("skip", "reassemble", "limit", "block-policy", "state-policy") {
	case "skip":
		p.expect("on")
		p.skipped = append(p.skipped, list(&p.scanner, p.interfaceName)...)
	case "reassemble":
		// SET REASSEMBLE yesno in sbin/pfctl/parse.y. Linux's connection tracking always does.
		p.expect("yes")
	case "limit":
		list(&p.scanner, func() (name string) {
			if name = p.word(); defaultLimits[name] == 0 {
				p.refuse("unable to set limit %s %d", name, p.number())
			}
			p.limits[name] = p.number()
			return name
		})
	case "block-policy":
		p.blockPolicy = p.expect("drop", "return")
	case "state-policy":
		p.ifBound = p.expect("if-bound", "floating") == "if-bound"
	}
}

func (p *parser) tableName() string {
	name := p.word()
	if len(name) >= maxTableBytes {
		p.refuse("table name too long, max %d chars", maxTableBytes-1)
	}
	p.expect(">")
	return name
}

func (p *parser) table() {
	p.expect("<")
	name := p.tableName()
	var defined table
	for word := p.take("persist", "const"); word != ""; word = p.take("persist", "const") {
		defined.persists, defined.constant = defined.persists || word == "persist", defined.constant || word == "const"
	}
	p.lacks("file counters")
	if p.peek().text == "{" {
		defined.entries = list(&p.scanner, func() netip.Prefix { p.lacks("! }"); return p.prefix() })
	}
	p.tables[name] = defined
}

func (p *parser) interfaceName() string {
	p.lacks("any")
	name := p.word()
	if len(name) >= maxNameBytes {
		p.refuse("interface name too long")
	}
	if name == "" || strings.ContainsAny(name, `"*\`) {
		p.giveUp("the interface " + name)
	}
	return name
}

// prefix gives up on a name, which pfctl would look for among the interfaces and then in DNS.
func (p *parser) prefix() netip.Prefix {
	p.lacks("no-route urpf-failed route")
	word := p.word()
	host, err := netip.ParseAddr(word)
	if err != nil || host.Zone() != "" {
		p.giveUp("looking up the host " + word)
	}
	bits := host.BitLen()
	if p.took("/") {
		bits = p.number()
	}
	prefix, err := host.Prefix(bits)
	if err != nil {
		p.refuse("could not parse host specification")
	}
	p.lacks("-")
	return prefix
}
