package network

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

var (
	// From pfctl_print_rule_counters and pfctl_show_limits in sbin/pfctl/pfctl.c.
	ruleCounters = regexp.MustCompile(`^\s+\[ Evaluations: \d+\s+Packets: (\d+)\s+Bytes: (\d+)\s+States: (\d+)`)
	shownLimit   = regexp.MustCompile(`(?m)^(\S+)\s+hard limit\s+(\d+)`)
	ruleLabel    = regexp.MustCompile(` label "[^":]*:([^"]*)"`)
	ruleCall     = regexp.MustCompile(`^anchor "/(coppice/[a-z0-9]+/[0-9a-f]{16})"`)
	ruleTarget   = regexp.MustCompile(` to (\S+)`)
	// From print_tstats in sbin/pfctl/pfctl_table.c.
	tableHead = regexp.MustCompile(`(?m)^[a-zA-Z-]+\t([^\t\n]+).*\n\tAddresses:\s+(\d+)`)
	// From print_state in sbin/pfctl/pf_print_state.c. What a translation replaced is in brackets.
	stateLine = regexp.MustCompile(`^(\S+) (\S+) (\S+)(?: \((\S+)\))? (->|<-) (\S+)(?: \((\S+)\))?\s+(.*\S)`)
	// From contrib/tcpdump/print-pflog.c: the time, the rule, pf's reason, the link, the addresses and the rest.
	loggedLine = regexp.MustCompile(`^(\d+)\.(\d{6}) rule (\S*)/\d+\(([a-z-]+)\)[^:]*: block \S+ on (\S+): (?:IP6? )?(\S+) > (\S+): ?(.*)`)
	// A rule inside an anchor is the calling rule's number, the start of the anchor's name and its own number.
	anchoredRule = regexp.MustCompile(`^\d+\..+\.(\d+)$`)
)

// number reads what a pattern has matched as digits.
func number(digits string) int64 {
	value, _ := strconv.ParseInt(digits, 10, 64)
	return value
}

// shownRule is a rule as `pfctl -v` shows it.
type shownRule struct {
	hostdriver.Rule
	states int64
}

// parseRules keeps the order, so that a rule's index is the number by which the log knows it.
func parseRules(place, text string) []shownRule {
	var rules []shownRule
	for line := range strings.Lines(text) {
		switch trimmed, counters := strings.TrimSpace(line), ruleCounters.FindStringSubmatch(line); {
		case counters != nil && len(rules) > 0:
			last := &rules[len(rules)-1]
			last.Packets, last.Bytes, last.states = uint64(number(counters[1])), uint64(number(counters[2])), number(counters[3])
		case trimmed != "" && trimmed != "}" && trimmed[0] != '[':
			rules = append(rules, shownRule{Rule: hostdriver.Rule{Place: place, Text: trimmed}})
		}
	}
	return rules
}

// label is what follows the anchor's name in one of our labels.
func (r shownRule) label() string {
	if match := ruleLabel.FindStringSubmatch(r.Text); match != nil {
		return match[1]
	}
	return ""
}

func (r shownRule) destination() (netip.Prefix, bool) {
	match := ruleTarget.FindStringSubmatch(r.Text)
	if match == nil {
		return netip.Prefix{}, false
	}
	prefix, err := netip.ParsePrefix(match[1])
	return prefix, err == nil
}

func parseLimit(text, name string) (limit int64, found bool) {
	for _, match := range shownLimit.FindAllStringSubmatch(text, -1) {
		if match[1] == name {
			return number(match[2]), true
		}
	}
	return 0, false
}

func parseTables(text string) []hostdriver.Table {
	var tables []hostdriver.Table
	for _, match := range tableHead.FindAllStringSubmatch(text, -1) {
		tables = append(tables, hostdriver.Table{Name: match[1], Entries: int(number(match[2]))})
	}
	return tables
}

// parseState returns a state with the addresses that its first packet had.
func parseState(line string) (link string, c hostdriver.Connection, ok bool) {
	match := stateLine.FindStringSubmatch(line)
	if match == nil {
		return "", c, false
	}
	c.Protocol, c.State = match[2], match[8]
	if c.Protocol == "ipv6-icmp" {
		c.Protocol = "icmp"
	}
	from, to := match[3:5], match[6:8]
	if match[5] == "<-" {
		from, to = to, from
	}
	c.From, c.To = stateEndpoint(from[0], c.Protocol), stateEndpoint(to[0], c.Protocol)
	if from[1] != "" {
		c.From, c.Translated = stateEndpoint(from[1], c.Protocol), c.From
	}
	if to[1] != "" {
		c.To = stateEndpoint(to[1], c.Protocol)
	}
	return match[1], c, c.From.IsValid() && c.To.IsValid()
}

// stateEndpoint reads 192.0.2.1:80 and 2001:db8::1[80]. ICMP has its id in the place of a port.
func stateEndpoint(text, protocol string) netip.AddrPort {
	host, port, bracketed := strings.Cut(strings.TrimSuffix(text, "]"), "[")
	if !bracketed && strings.Count(text, ":") == 1 {
		host, port, _ = strings.Cut(text, ":")
	}
	if protocol == "icmp" {
		port = ""
	}
	address, _ := netip.ParseAddr(host)
	return netip.AddrPortFrom(address, uint16(number(port)))
}

// loggedPacket is a line of the log. Its Reason is pf's own, which is "match" if a rule blocked it.
type loggedPacket struct {
	hostdriver.Refusal
	link string
	// rule is its number in the anchor, or -1.
	rule int
}

func parseLogged(line string) (loggedPacket, bool) {
	match := loggedLine.FindStringSubmatch(line)
	if match == nil {
		return loggedPacket{}, false
	}
	packet := loggedPacket{link: match[5], rule: -1}
	if inAnchor := anchoredRule.FindStringSubmatch(match[3]); inAnchor != nil {
		packet.rule = int(number(inAnchor[1]))
	}
	packet.Last, packet.Reason, packet.Packets = time.Unix(number(match[1]), number(match[2])*1000), match[4], 1
	packet.From, packet.To = netip.AddrPortFrom(loggedEndpoint(match[6]).Addr(), 0), loggedEndpoint(match[7])
	// pflogd's default length cuts off the header after IPv6's, which then shows as [|tcp].
	switch rest := strings.ToLower(strings.TrimLeft(strings.TrimPrefix(match[8], "HBH "), " [|")); {
	case strings.HasPrefix(rest, "tcp"):
		packet.Protocol = "tcp"
	case strings.HasPrefix(rest, "udp"):
		packet.Protocol = "udp"
	case strings.HasPrefix(rest, "icmp"):
		packet.Protocol = "icmp"
	default:
		packet.Protocol = "other"
	}
	return packet, packet.From.IsValid() && packet.To.IsValid()
}

// loggedEndpoint reads an address, which a dot and a port may follow.
func loggedEndpoint(text string) netip.AddrPort {
	address, err := netip.ParseAddr(text)
	if dot := strings.LastIndex(text, "."); err != nil && dot > 0 {
		address, _ = netip.ParseAddr(text[:dot])
		return netip.AddrPortFrom(address, uint16(number(text[dot+1:])))
	}
	return netip.AddrPortFrom(address, 0)
}

// explained names the rule that blocked a packet, unless the anchor has changed or gone since.
func (p loggedPacket) explained(rules []shownRule) hostdriver.Refusal {
	if p.Reason == "match" {
		p.Reason = "unknown"
		if p.rule >= 0 && p.rule < len(rules) && strings.HasPrefix(rules[p.rule].Text, "block ") {
			p.Reason = rules[p.rule].label()
		}
	}
	return p.Refusal
}

// parseInterfaces reads what intpr in usr.bin/netstat/if.c emits: a row for each address, of which the link's has the totals.
func parseInterfaces(text string) (map[string]*hostdriver.LinkState, error) {
	var shown struct {
		Statistics struct {
			Interface []struct {
				Name, Flags, Network string
				ReceivedPackets      uint64 `json:"received-packets"`
				ReceivedBytes        uint64 `json:"received-bytes"`
				ReceivedErrors       uint64 `json:"received-errors"`
				Dropped              uint64 `json:"dropped-packets"`
				SentPackets          uint64 `json:"sent-packets"`
				SentBytes            uint64 `json:"sent-bytes"`
				SendErrors           uint64 `json:"send-errors"`
			}
		}
	}
	err := json.Unmarshal([]byte(text), &shown)
	links := map[string]*hostdriver.LinkState{}
	for _, row := range shown.Statistics.Interface {
		if flags, _ := strconv.ParseUint(row.Flags, 0, 64); strings.HasPrefix(row.Network, "<Link#") {
			name := strings.TrimSuffix(row.Name, "*")
			links[name] = &hostdriver.LinkState{
				Name: name, Up: flags&kernel.InterfaceUp != 0, Errors: row.ReceivedErrors + row.SendErrors, Drops: row.Dropped,
				ReceivedPackets: row.ReceivedPackets, ReceivedBytes: row.ReceivedBytes, SentPackets: row.SentPackets, SentBytes: row.SentBytes,
			}
		}
	}
	return links, err
}
