//go:build linux

package model

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// unmodelledOptions may follow a filter rule's addresses (filter_opt in sbin/pfctl/parse.y).
const unmodelledOptions = `af-to allow-opts allow-related binat-to divert-reply divert-to dnqueue fragment group max-pkt-rate max-pkt-size
	modulate nat-to once os prio probability queue rdr-to received-on ridentifier rtable scrub set synproxy tos user`

// icmpTypes maps each family's names in sbin/pfctl/pfctl_parser.c to numbers.
var icmpTypes = map[string]map[string]int{
	"inet":  {"echorep": 0, "unreach": 3, "redir": 5, "echoreq": 8, "timex": 11, "paramprob": 12},
	"inet6": {"unreach": 1, "toobig": 2, "timex": 3, "paramprob": 4, "echoreq": 128, "echorep": 129, "routersol": 133, "routeradv": 134, "neighbrsol": 135, "neighbradv": 136, "redir": 137},
}

// draft is a rule whose lists are yet to be expanded.
type draft struct {
	rule
	interfaces       []rule
	protos, types    []string
	typeFamily       string
	sources, targets []endpoint
}

// match reads "on", the family, "proto", "from" and "to", which have to come in that order.
func (p *parser) match(d *draft) {
	d.interfaces, d.protos, d.types = []rule{{}}, []string{""}, []string{""}
	d.sources, d.targets = []endpoint{{}}, []endpoint{{}}
	if p.took("on") {
		d.interfaces = list(&p.scanner, func() rule { return rule{notOn: p.took("!"), on: p.interfaceName()} })
	}
	p.lacks("route-to reply-to dup-to fastroute")
	d.family = p.take("inet", "inet6")
	if p.took("proto") {
		d.protos = list(&p.scanner, p.protocol)
	}
	if p.took("all") {
		return
	}
	if p.took("from") {
		d.sources = p.endpoints()
	}
	if p.took("to") {
		d.targets = p.endpoints()
	}
}

// protocol returns the first name in /etc/protocols.
func (p *parser) protocol() string {
	if p.atNumber() {
		p.giveUp("a protocol's number")
	}
	name := p.word()
	if name == "icmp6" {
		return "ipv6-icmp"
	}
	if !hasWord("tcp udp icmp ipv6-icmp", name) {
		p.giveUp("the protocol " + name)
	}
	return name
}

func (p *parser) endpoints() (all []endpoint) {
	addresses, ranges := []address{{}}, []ports{{}}
	if p.peek().text != "port" && !p.took("any") {
		addresses = list(&p.scanner, p.address)
	}
	if p.took("port") {
		ranges = list(&p.scanner, p.ports)
	}
	for _, host := range addresses {
		for _, port := range ranges {
			all = append(all, endpoint{host, port})
		}
	}
	return all
}

// address can be negated, which a list cannot.
func (p *parser) address() address {
	a := address{not: p.took("!")}
	switch {
	case p.took("<"):
		a.table = p.tableName()
	case p.took("("):
		a.dynamic = p.word()
		name, modifier, modified := strings.Cut(a.dynamic, ":")
		switch {
		case modified && !hasWord("0 network broadcast peer", modifier):
			p.refuse("interface %s has bad modifier", name)
		case len(name) >= maxNameBytes:
			p.refuse("interface name too long")
		case modified && (modifier != "0" || name == "self"):
			p.giveUp("(" + a.dynamic + ")")
		}
		p.expect(")")
		p.lacks("/")
	default:
		a.prefix = p.prefix()
	}
	return a
}

var portRange = regexp.MustCompile(`^(\d+):(\d+)$`)

// ports is port_item.
func (p *parser) ports() ports {
	compared := p.took("=")
	ends := portRange.FindStringSubmatch(p.peek().text)
	if ends == nil {
		port := p.port()
		return ports{given: true, first: port, last: port}
	}
	p.word()
	first, firstErr := strconv.ParseUint(ends[1], 10, 16)
	last, lastErr := strconv.ParseUint(ends[2], 10, 16)
	switch {
	case compared:
		p.refuse("':' cannot be used with an other port operator")
	case firstErr != nil || lastErr != nil:
		p.refuse("illegal port value %s", ends[0])
	case first > last:
		p.refuse("invalid port range")
	}
	return ports{true, true, int(first), int(last)}
}

func (p *parser) port() int {
	p.lacks("! < >")
	if !p.atNumber() {
		name := p.word()
		for port, service := range services {
			if service == name {
				return port
			}
		}
		p.giveUp("the port " + name)
	}
	port := p.number()
	if port > 65535 {
		p.refuse("illegal port value %d", port)
	}
	p.lacks("< >")
	return port
}

// pipes gives up on a number that the rule's 16 bits would cut short.
func (p *parser) pipes() (numbers [2]int) {
	bracketed := p.took("(")
	if numbers[0] = p.number(); bracketed && !p.took(")") {
		p.take(",")
		numbers[1] = p.number()
		p.expect(")")
	}
	if numbers[0] == 0 || max(numbers[0], numbers[1]) > lastPipe {
		p.giveUp("these pipes")
	}
	return numbers
}

func (p *parser) tagName() string {
	name := p.word()
	if len(name) >= maxTagBytes {
		p.refuse("tag too long, max %d chars", maxTagBytes-1)
	}
	return name
}

func (p *parser) scrub() {
	d := draft{rule: rule{kind: scrubKind, action: scrubKind, direction: p.take("in", "out")}}
	p.match(&d)
	if p.took("fragment") {
		p.expect("reassemble")
	}
	p.lacks("no-df min-ttl max-mss random-id reassemble set-tos")
	p.expand(d)
}

func (p *parser) anchorCall(action, kind string) {
	p.lacks("{ in out quick on")
	d := draft{rule: rule{kind: kind, action: action, call: p.word()}}
	if strings.HasPrefix(d.call, "_") || strings.Contains(d.call, "/_") {
		p.refuse("anchor names beginning with '_' are reserved for internal use")
	}
	if kind == filterKind {
		d.direction = p.take("in", "out")
	}
	p.lacks("quick inet inet6 proto from to")
	p.match(&d)
	p.lacks("{ label tag tagged")
	if d.family != "" || d.protos[0] != "" || d.sources[0] != (endpoint{}) || d.targets[0] != (endpoint{}) || strings.Trim(d.call, "/") == "" || strings.ContainsAny(d.call[:1], ".*") {
		p.giveUp("this call of an anchor")
	}
	p.expand(d)
}

func (p *parser) translation(word string) {
	d := draft{rule: rule{kind: word, action: word}}
	if word == "no" {
		p.lacks("binat scrub")
		d.kind = p.expect("nat", "rdr")
		d.action = "no " + d.kind
	} else if p.took("pass") {
		d.action += " pass"
	}
	p.lacks("log")
	p.match(&d)
	if p.took("tag") {
		d.tag = p.tagName()
	}
	p.lacks("tagged ! rtable")
	switch redirects := p.took("->"); {
	case redirects && word == "no":
		p.refuse("translation rule with 'no' does not need '->'")
	case !redirects && word != "no" && p.peek().text == "\n":
		p.refuse("translation rule requires '-> address'")
	case redirects:
		p.lacks("{ < !")
		d.target.address = p.address()
		if p.took("port") {
			if d.target.ports = p.ports(); d.target.ports.ranged || d.target.ports.first == 0 {
				p.giveUp("this translation's ports")
			}
		}
		p.lacks("bitmask random source-hash round-robin sticky-address static-port map-e-portset endpoint-independent")
		if d.family = cmp.Or(d.family, d.target.family()); d.family != cmp.Or(d.target.family(), d.family) {
			p.refuse("no translation address with matching address family found.")
		}
		if !d.target.prefix.IsSingleIP() && (d.target.dynamic == "" || d.kind == rdrKind) || d.kind == natKind && d.target.ports.given {
			p.giveUp("this translation's target")
		}
	}
	p.expand(d)
}

func (p *parser) filter(action string) {
	d := draft{rule: rule{kind: filterKind, action: action, stateful: action == "pass", ifBound: p.ifBound}}
	if action == "block" {
		p.lacks("return-rst return-icmp return-icmp6")
		d.action += " " + cmp.Or(p.take("drop", "return"), p.blockPolicy)
	}
	d.direction = p.take("in", "out")
	// These two may come in either order.
	d.quick = p.took("quick")
	if d.log = p.took("log"); d.log {
		p.lacks("(")
	}
	d.quick = d.quick || p.took("quick")
	p.match(&d)
	flags := p.filterOptions(&d)
	if d.stateful && action == "block" {
		p.refuse("keep state on block rules doesn't make sense")
	}
	if flags == "S/SA" && d.protos[0] != "" && !slices.Contains(d.protos, "tcp") {
		p.refuse("flags only apply to tcp")
	}
	// A rule that keeps state takes only a connection's first packet, unless it says otherwise.
	d.synOnly = flags == "S/SA" || flags == "" && d.stateful
	d.ifBound = d.ifBound && d.stateful
	if d.pipes[1] != 0 && d.direction == "" {
		p.refuse("dummynet cannot be specified without direction")
	}
	if d.pipes[0] != 0 && (!d.ifBound || d.direction == "") {
		p.giveUp("a pipe without a direction and a bound state")
	}
	p.expand(d)
}

// filterOptions come in any order. It returns the TCP flags.
func (p *parser) filterOptions(d *draft) (flags string) {
	for stateGiven := false; ; {
		p.lacks(unmodelledOptions + " code")
		switch word := p.take("flags", "icmp-type", "icmp6-type", "keep", "no", "label", "tag", "dnpipe", "!", "tagged"); word {
		case "":
			return flags
		case "flags":
			if flags = p.take("any"); flags == "" {
				if flags = p.word() + p.expect("/") + p.word(); flags != "S/SA" {
					p.giveUp("the flags " + flags)
				}
			}
		case "icmp-type", "icmp6-type":
			d.typeFamily = map[string]string{"icmp-type": "inet", "icmp6-type": "inet6"}[word]
			d.types = list(&p.scanner, func() string {
				name := p.peek().text
				if _, known := icmpTypes[d.typeFamily][name]; !known {
					p.giveUp("the ICMP type " + name)
				}
				return p.word()
			})
		case "keep", "no":
			if p.expect("state"); stateGiven {
				p.refuse("modulate or keep cannot be redefined")
			}
			if stateGiven, d.stateful = true, word == "keep"; d.stateful && p.took("(") {
				p.stateOptions(d)
			}
		case "tag":
			d.tag = p.tagName()
		case "dnpipe":
			d.pipes = p.pipes()
		case "label":
			d.labels = append(d.labels, p.label(len(d.labels)))
		default:
			if d.notTagged = word == "!"; d.notTagged {
				p.expect("tagged")
			}
			d.tagged = p.tagName()
		}
	}
}

func (p *parser) label(earlier int) string {
	label := p.word()
	switch {
	case earlier == maxLabels:
		p.refuse("label can only be used %d times", maxLabels)
	case len(label) >= maxLabelBytes:
		p.refuse("rule label too long (max %d chars)", maxLabelBytes-1)
	case strings.Contains(label, "$"):
		p.giveUp("a macro in a label")
	}
	return label
}

func (p *parser) stateOptions(d *draft) {
	for {
		p.lacks("no-sync source-track max-src-states max-src-conn max-src-conn-rate max-src-nodes overload sloppy pflow allow-related")
		if word := p.expect("max", "if-bound", "floating"); word == "max" {
			d.maxStates = p.number()
		} else {
			d.ifBound = word == "if-bound"
		}
		if p.took(")") {
			return
		}
		p.take(",")
	}
}

// expand is expand_rule, which silently leaves out each combination that mixes families.
func (p *parser) expand(d draft) {
	before := len(p.rules)
	for _, on := range d.interfaces {
		for _, proto := range d.protos {
			for _, icmpType := range d.types {
				for _, from := range d.sources {
					for _, to := range d.targets {
						r := d.rule
						r.on, r.notOn, r.proto, r.icmpType, r.from, r.to = on.on, on.notOn, proto, icmpType, from, to
						r.family = cmp.Or(r.family, from.family(), to.family())
						r.synOnly = r.synOnly && (proto == "" || proto == "tcp")
						if r.family == cmp.Or(from.family(), r.family) && r.family == cmp.Or(to.family(), r.family) {
							p.check(&r, d.typeFamily)
							p.rules = append(p.rules, &r)
						}
					}
				}
			}
		}
	}
	if len(p.rules) == before {
		p.refuse("rule expands to no valid combination")
	}
}

// check is filter_consistent and rdr_consistent.
func (p *parser) check(r *rule, typeFamily string) {
	protoFamily := map[string]string{"icmp": "inet", "ipv6-icmp": "inet6"}[r.proto]
	switch {
	case r.icmpType != "" && protoFamily != typeFamily:
		p.refuse("icmp-type mismatch")
	case r.icmpType != "" && r.family == "":
		p.refuse("must indicate address family with icmp-type/code")
	case (r.from.ports.given || r.to.ports.given || r.target.ports.given) && r.proto != "tcp" && r.proto != "udp":
		p.refuse("port only applies to tcp/udp/sctp")
	case protoFamily != "" && r.family != "" && protoFamily != r.family:
		p.refuse("proto %s doesn't match address family %s", strings.Replace(r.proto, "ipv6-icmp", "icmp6", 1), r.family)
	}
}
