//go:build linux

package model

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// pf keeps one state where a connection enters the host and another where it leaves. Linux
// tracks the connection once, so each half of its mark names the origin of one of the two.
const entering, leaving, halfMask = 0, 16, 0xffff

// origin is the rule that made a state, which it outlives, and the interface that it is bound to, if any.
type origin struct {
	rule  *rule
	bound string
}

// defaultRule passes what nothing matches, and keeps a state only for what is translated.
var defaultRule = &rule{}

// tag is what a state gives its packets in both directions: the one that its first packet ended with (pf_create_state).
func (o origin) tag() string {
	if o.rule.notTagged {
		return o.rule.tag
	}
	return cmp.Or(o.rule.tag, o.rule.tagged)
}

func (f *firewall) originNumber(o origin) int {
	at := slices.Index(f.origins, o)
	if at < 0 {
		if at = slices.Index(f.origins, origin{}); at < 0 {
			at, f.origins = len(f.origins), append(f.origins, o)
		}
		f.origins[at] = o
	}
	return at + 1
}

// freeOrigins takes back the numbers of those that have no states, and can make none.
func (f *firewall) freeOrigins() error {
	states, err := f.states()
	if err != nil {
		return err
	}
	used := map[origin]bool{}
	for _, s := range states {
		used[s.origin] = true
	}
	for i, o := range f.origins {
		if !used[o] && !f.making[o] {
			f.origins[i] = origin{}
		}
	}
	return nil
}

// tuple is a connection's addresses, from the side that opened it.
type tuple struct{ from, to netip.AddrPort }

// state has its addresses as they are on the wire, and in the stack.
type state struct {
	origin
	flow        *netlink.ConntrackFlow
	half        int
	wire, stack tuple
}

func tupleOf(t netlink.IPTuple) tuple {
	return tuple{netip.AddrPortFrom(addressOf(t.SrcIP), t.SrcPort), netip.AddrPortFrom(addressOf(t.DstIP), t.DstPort)}
}

func (f *firewall) states() (states []state, err error) {
	flows, err := redump(func() ([]*netlink.ConntrackFlow, error) {
		return netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_UNSPEC)
	})
	for _, flow := range flows {
		sent, reply := tupleOf(flow.Forward), tupleOf(flow.Reverse)
		inside := tuple{sent.from, reply.from}
		for i, wire := range []tuple{sent, {reply.to, reply.from}} {
			half := i * leaving
			if number := int(flow.Mark >> half & halfMask); number > 0 && number <= len(f.origins) && f.origins[number-1].rule != nil {
				states = append(states, state{f.origins[number-1], flow, half, wire, inside})
			}
		}
	}
	return states, err
}

// doomedFlows selects whole connections for deletion.
type doomedFlows map[[2]tuple]bool

func (d doomedFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return d[[2]tuple{tupleOf(flow.Forward), tupleOf(flow.Reverse)}]
}

func (f *firewall) kill(matches func(state) bool) (killed int, err error) {
	states, err := f.states()
	states = slices.DeleteFunc(states, func(s state) bool { return !matches(s) })
	return len(states), errors.Join(err, remove(states...))
}

// remove leaves a TCP or UDP connection's other state in place.
func remove(states ...state) (err error) {
	changed := map[*netlink.ConntrackFlow]bool{}
	for _, s := range states {
		s.flow.Mark &^= halfMask << s.half
		changed[s.flow] = true
	}
	doomed := map[uint8]doomedFlows{unix.AF_INET: {}, unix.AF_INET6: {}}
	for flow := range changed {
		if flow.Forward.Protocol != unix.IPPROTO_TCP && flow.Forward.Protocol != unix.IPPROTO_UDP {
			doomed[flow.FamilyType][[2]tuple{tupleOf(flow.Forward), tupleOf(flow.Reverse)}] = true
			continue
		}
		if problem := updateFlow(flow); !errors.Is(problem, unix.ENOENT) {
			err = errors.Join(err, problem)
		}
	}
	for family, flows := range doomed {
		if len(flows) == 0 {
			continue
		}
		_, problem := redump(func() (uint, error) {
			return netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(family), flows)
		})
		err = errors.Join(err, problem)
	}
	return err
}

// updateFlow deletes a connection that has no state left by its addresses. The library would search the whole table for each.
func updateFlow(flow *netlink.ConntrackFlow) error {
	if flow.Mark != 0 {
		flow.ProtoInfo = nil
		return netlink.ConntrackUpdate(netlink.ConntrackTable, netlink.InetFamily(flow.FamilyType), flow)
	}
	sent, source, destination := tupleOf(flow.Forward), nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	if flow.FamilyType == unix.AF_INET6 {
		source, destination = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	key := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, nil)
	addresses, ports := key.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil), key.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	addresses.AddRtAttr(source, sent.from.Addr().AsSlice())
	addresses.AddRtAttr(destination, sent.to.Addr().AsSlice())
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{flow.Forward.Protocol})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, networkPort(sent.from.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, networkPort(sent.to.Port()))
	request := nl.NewNetlinkRequest(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: flow.FamilyType})
	request.AddData(key)
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return err
}

// String is print_state in sbin/pfctl/pf_print_state.c.
func (s state) String() string {
	host := func(a netip.AddrPort) string {
		switch {
		case a.Port() == 0:
			return a.Addr().String()
		case a.Addr().Is4():
			return a.String()
		}
		return fmt.Sprintf("%s[%d]", a.Addr(), a.Port())
	}
	translated := func(after, before netip.AddrPort) string {
		if after == before {
			return host(after)
		}
		return host(after) + " (" + host(before) + ")"
	}
	hosts := translated(s.wire.from, s.stack.from) + " -> " + host(s.wire.to)
	if s.half == entering {
		hosts = translated(s.stack.to, s.wire.to) + " <- " + host(s.wire.from)
	}
	number := s.flow.Forward.Protocol
	proto := map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_ICMP: "icmp", unix.IPPROTO_ICMPV6: "ipv6-icmp"}[number]
	return fmt.Sprintf("%s %s %s       %s", cmp.Or(s.bound, "all"), cmp.Or(proto, strconv.Itoa(int(number))), hosts, s.progress())
}

// progress is coarser than pf's.
func (s state) progress() string {
	const synSent, established = 1, 3
	tcp, isTCP := s.flow.ProtoInfo.(*netlink.ProtoInfoTCP)
	switch {
	case s.flow.Forward.Protocol == unix.IPPROTO_UDP:
		return "MULTIPLE:MULTIPLE"
	case !isTCP:
		return "0:0"
	case tcp.State == synSent && s.half == entering:
		return "CLOSED:SYN_SENT"
	case tcp.State == synSent:
		return "SYN_SENT:CLOSED"
	case tcp.State <= established:
		return "ESTABLISHED:ESTABLISHED"
	}
	return "FIN_WAIT_2:FIN_WAIT_2"
}
