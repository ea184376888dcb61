//go:build linux

package model

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// services are the ports whose names pfctl would find in /etc/services. The model knows only these.
var services = map[int]string{22: "ssh", 53: "domain", 80: "http", 443: "https"}

// address is one of a prefix, an interface in brackets and a table. With none it is any.
type address struct {
	not            bool
	prefix         netip.Prefix
	dynamic, table string
}

func (a address) family() string {
	switch {
	case !a.prefix.IsValid():
		return ""
	case a.prefix.Addr().Is4():
		return "inet"
	}
	return "inet6"
}

// String is print_addr in sbin/pfctl/pf_print_state.c.
func (a address) String() string {
	word := "any"
	switch {
	case a.dynamic != "":
		word = "(" + a.dynamic + ")"
	case a.table != "":
		word = "<" + a.table + ">"
	case a.prefix.IsSingleIP():
		word = a.prefix.Addr().String()
	case a.prefix.Bits() > 0:
		word = a.prefix.String()
	}
	if a.not {
		return "! " + word
	}
	return word
}

// ports is a port or a range with both its ends. The zero value is any.
type ports struct {
	given, ranged bool
	first, last   int
}

type endpoint struct {
	address
	ports ports
}

func (e endpoint) String() string {
	switch name, named := services[e.ports.first]; {
	case e.ports.ranged:
		return fmt.Sprintf("%s port %d:%d", e.address, e.ports.first, e.ports.last)
	case named:
		return e.address.String() + " port = " + name
	case e.ports.given:
		return e.address.String() + " port = " + strconv.Itoa(e.ports.first)
	}
	return e.address.String()
}

// The kinds of rule, each of which is a list of its own in a ruleset.
const scrubKind, natKind, rdrKind, filterKind = "scrub", "nat", "rdr", "filter"

// rule is one rule as the kernel holds it, with lists expanded.
type rule struct {
	// id is unique among all that a host has loaded.
	id int
	// action is as pfctl prints it, such as "block return", "no nat" or "rdr-anchor".
	kind, action string
	// call is the anchor that it evaluates.
	call string

	direction     string
	log, quick    bool
	on            string
	notOn         bool
	family, proto string
	from, to      endpoint
	icmpType      string
	tagged        string
	notTagged     bool

	// synOnly is flags S/SA.
	synOnly, stateful, ifBound bool
	maxStates                  int
	labels                     []string
	tag                        string
	target                     endpoint
	// pipes are dummynet's, for the rule's direction and for replies.
	pipes [2]int
}

// identity leaves out what a rule does to a packet, so that no load counts on pf_hash_rule telling such rules apart.
func (r *rule) identity() string {
	bare := *r
	bare.tag, bare.target, bare.pipes = "", endpoint{}, [2]int{}
	return bare.String()
}

// String is print_rule in sbin/pfctl/pfctl_parser.c.
func (r *rule) String() string {
	words := []string{r.action}
	add := func(wanted bool, more ...string) {
		if wanted {
			words = append(words, more...)
		}
	}
	add(r.call != "", `"`+r.call+`"`)
	add(r.direction != "", r.direction)
	add(r.log, "log")
	add(r.quick, "quick")
	add(r.on != "", "on")
	add(r.notOn, "!")
	add(r.on != "", r.on)
	add(r.family != "", r.family)
	add(r.proto != "", "proto", r.proto)
	all := r.from.String() == "any" && r.to.String() == "any"
	add(all, "all")
	add(!all, "from", r.from.String(), "to", r.to.String())
	add(r.synOnly, "flags S/SA")
	add(!r.synOnly && r.stateful && (r.proto == "" || r.proto == "tcp"), "flags any")
	add(r.icmpType != "" && r.family == "inet", "icmp-type", r.icmpType)
	add(r.icmpType != "" && r.family == "inet6", "icmp6-type", r.icmpType)
	add(r.action == "pass" && !r.stateful, "no state")
	add(r.stateful, "keep state")
	// The parser scales the timeouts of a rule that has a maximum.
	adaptive := fmt.Sprintf("adaptive.start %d, adaptive.end %d", r.maxStates/10*6, r.maxStates/10*12)
	add(r.maxStates > 0 && r.ifBound, fmt.Sprintf("(max %d, if-bound, %s)", r.maxStates, adaptive))
	add(r.maxStates > 0 && !r.ifBound, fmt.Sprintf("(max %d, %s)", r.maxStates, adaptive))
	add(r.maxStates == 0 && r.ifBound, "(if-bound)")
	add(r.kind == scrubKind, "fragment reassemble")
	for _, label := range r.labels {
		add(true, "label", `"`+label+`"`)
	}
	add(r.pipes[1] != 0, fmt.Sprintf("dnpipe(%d, %d)", r.pipes[0], r.pipes[1]))
	add(r.pipes[0] != 0 && r.pipes[1] == 0, "dnpipe", strconv.Itoa(r.pipes[0]))
	add(r.tag != "", "tag", r.tag)
	add(r.notTagged, "!")
	add(r.tagged != "", "tagged", r.tagged)
	add(r.target != endpoint{}, "->", r.target.address.String())
	add(r.target.ports.given, "port", strconv.Itoa(r.target.ports.first))
	add(r.target.dynamic != "" && !strings.HasSuffix(r.target.dynamic, ":0"), "round-robin")
	return strings.Join(words, " ")
}
