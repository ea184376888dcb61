//go:build linux

package model

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math/bits"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// The handlers here are those of sys/netpfil/pf/pf_nl.c, and the numbers are from pf_nl.h and pf.h.

const (
	afInet, afInet6 = 2, 28
	pfIn, pfOut     = 1, 2

	// creatorID is the host's id when a state was made.
	creatorID uint32 = 0x1a2b3c4d
)

func (f *firewall) answer(command byte, given *fields) (answer, error) {
	handler := map[byte]func(*fields) (answer, error){1: f.getStates, 6: f.getRules, 7: f.getRule, 9: f.killByID, 13: f.natLook}[command]
	if handler == nil {
		return answer{}, notModelled("pf's netlink command %d", command)
	}
	return handler(given)
}

func (s state) id() uint64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, s.flow.Forward.Protocol, s.wire, s.stack, s.half)
	return hash.Sum64()
}

func (s state) family() uint8 {
	if s.wire.from.Addr().Is4() {
		return afInet
	}
	return afInet6
}

// key is a struct pf_state_key, which has the far side of the interface first.
func (s state) key(t tuple) [2]netip.AddrPort {
	if s.half == entering {
		return [2]netip.AddrPort{t.from, t.to}
	}
	return [2]netip.AddrPort{t.to, t.from}
}

func networkPort(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

// pfAddress reads the union struct pf_addr.
func pfAddress(value []byte, family uint8) netip.Addr {
	if family == afInet {
		return netip.AddrFrom4([4]byte(value))
	}
	return netip.AddrFrom16([16]byte(value))
}

func (f *firewall) getStates(given *fields) (answer, error) {
	const id, creator, ifname, wire, stack, af, proto, direction, filterAddress, filterMask, dnpipe, dnrpipe = 1, 2, 3, 5, 6, 19, 21, 22, 29, 30, 34, 35
	family, address, mask := given.take(af, 1)[0], given.take(filterAddress, 16), given.take(filterMask, 16)
	states, err := f.states()
	answered := answer{dump: true}
	for _, s := range states {
		matches := func(end netip.AddrPort) bool {
			ip, size := net.IP(end.Addr().AsSlice()), end.Addr().BitLen()/8
			return slices.Equal(ip.Mask(mask[:size]), net.IP(address[:size]).Mask(mask[:size]))
		}
		if cmp.Or(family, s.family()) != s.family() || !slices.ContainsFunc([]netip.AddrPort{s.wire.from, s.wire.to, s.stack.from, s.stack.to}, matches) {
			continue
		}
		key := func(kind int, t tuple) []byte {
			ends := s.key(t)
			return nested(kind, attribute(1, ends[0].Addr().AsSlice()), attribute(2, ends[1].Addr().AsSlice()),
				attribute(3, networkPort(ends[0].Port())), attribute(4, networkPort(ends[1].Port())), attribute(5, s.family()))
		}
		f.listed[s.id()] = s
		answered.messages = append(answered.messages, slices.Concat(
			key(wire, s.wire), key(stack, s.stack), attribute(proto, s.flow.Forward.Protocol), attribute(af, s.family()),
			attribute(ifname, kernel.CString(cmp.Or(s.bound, "all"))), attribute(direction, map[int]uint8{entering: pfIn, leaving: pfOut}[s.half]),
			attribute(id, s.id()), attribute(creator, bits.ReverseBytes32(creatorID)),
			attribute(dnpipe, uint16(s.rule.pipes[0])), attribute(dnrpipe, uint16(s.rule.pipes[1])),
		))
	}
	return answered, errors.Join(given.check(), err)
}

// killByID finds nothing without the right creator (pf_killstates in pf_ioctl.c). For 0 that is the host's id, which may have changed.
func (f *firewall) killByID(given *fields) (answer, error) {
	const idField, creatorField, killedField = 1, 2, 13
	id, creator := binary.NativeEndian.Uint64(given.take(idField, 8)), given.uint32(creatorField)
	if err := given.check(); err != nil {
		return answer{}, err
	}
	if id == 0 || creator == 0 {
		return answer{}, notModelled("killing states by netlink without an id and a creator")
	}
	s, known := f.listed[id]
	if !known || creator != creatorID {
		return single(attribute(killedField, uint32(0))), nil
	}
	delete(f.listed, id)
	return single(attribute(killedField, uint32(1))), remove(s)
}

// natLook is pf_ioctl_natlook. "Out" searches the keys in the stack and answers from the wire's, and "in" the reverse.
func (f *firewall) natLook(given *fields) (answer, error) {
	const af, direction, proto, source, destination, sourcePort, destinationPort = 1, 2, 3, 4, 5, 6, 7
	family, inward, protocol := given.take(af, 1)[0], given.take(direction, 1)[0] == pfIn, given.take(proto, 1)[0]
	end := func(address, port uint16) netip.AddrPort {
		return netip.AddrPortFrom(pfAddress(given.take(address, 16), family), binary.BigEndian.Uint16(given.take(port, 2)))
	}
	from, to := end(source, sourcePort), end(destination, destinationPort)
	states, err := f.states()
	if err := errors.Join(given.check(), err); err != nil {
		return answer{}, err
	}
	if protocol == 0 || from.Addr().IsUnspecified() || to.Addr().IsUnspecified() || from.Port() == 0 || to.Port() == 0 {
		return answer{}, kernel.EINVAL
	}
	var found []tuple
	for _, s := range states {
		// Linux keeps clients apart by changing a port, as pf's rdr does.
		if s.half == entering && s.flow.Mark>>leaving == 0 {
			s.stack.from = tupleOf(s.flow.Reverse).to
		}
		searched, other, sourceAt := s.key(s.stack), s.key(s.wire), 0
		if inward {
			searched, other, sourceAt = other, searched, 1
		}
		if s.flow.Forward.Protocol == protocol && searched[sourceAt] == from && searched[1-sourceAt] == to {
			found = append(found, tuple{other[sourceAt], other[1-sourceAt]})
		}
	}
	switch {
	case len(found) == 0:
		return answer{}, kernel.ENOENT
	case len(found) > 1:
		return answer{}, e2big
	}
	union := func(end netip.AddrPort) (value [16]byte) {
		copy(value[:], end.Addr().AsSlice())
		return value
	}
	return single(attribute(source, union(found[0].from)), attribute(destination, union(found[0].to)),
		attribute(sourcePort, networkPort(found[0].from.Port())), attribute(destinationPort, networkPort(found[0].to.Port()))), nil
}

const anchorField, actionField, numberField, ticketField = 1, 2, 3, 4

// askedRules takes the last of a request's fields. pf_get_ruleset_number in pf_ruleset.c maps the actions.
func (f *firewall) askedRules(given *fields) (anchor string, rules []*rule, err error) {
	anchor = given.text(anchorField)
	kind, known := map[byte]string{0: filterKind, 1: filterKind, 2: scrubKind, 4: natKind, 8: rdrKind}[given.take(actionField, 1)[0]]
	_, holds := f.rulesets[anchor]
	switch err = given.check(); {
	case err != nil:
	case !known:
		err = notModelled("that kind of rule")
	case !holds && !f.exists(anchor):
		err = kernel.ENOENT
	}
	return anchor, f.rulesets[anchor].ofKind(kind), err
}

func (f *firewall) getRules(given *fields) (answer, error) {
	anchor, rules, err := f.askedRules(given)
	return single(attribute(numberField, uint32(len(rules))), attribute(ticketField, f.rulesets[anchor].ticket)), err
}

// getRule has only the tables' sizes and the counts of packets.
func (f *firewall) getRule(given *fields) (answer, error) {
	const source, destination, packetsIn, packetsOut = 1, 2, 63, 64
	number, ticket := int(given.uint32(numberField)), given.uint32(ticketField)
	anchor, rules, err := f.askedRules(given)
	if err != nil {
		return answer{}, err
	}
	if ticket != f.rulesets[anchor].ticket || number >= len(rules) {
		return answer{}, kernel.EBUSY
	}
	r := rules[number]
	// pf_tbladdr_copyout in pf_ioctl.c.
	end := func(kind int, a address) []byte {
		const wrap, tableName, tableCount = 1, 4, 7
		if a.table == "" {
			return nested(kind, nested(wrap))
		}
		found, active := f.table(anchor, a.table)
		return nested(kind, nested(wrap, attribute(tableName, kernel.CString(a.table)), attribute(tableCount, map[bool]int32{true: int32(len(found.entries)), false: -1}[active])))
	}
	in, inErr := f.packets(counterName(r, "in"))
	out, outErr := f.packets(counterName(r, "out"))
	return single(end(source, r.from.address), end(destination, r.to.address), attribute(packetsIn, in), attribute(packetsOut, out)), errors.Join(inErr, outErr)
}

func (f *firewall) packets(counter string) (uint64, error) {
	if !f.counters[counter] {
		return 0, nil
	}
	found, err := new(nftables.Conn).GetObject(&nftables.CounterObj{Table: &nftables.Table{Name: "pf", Family: unix.NFPROTO_INET}, Name: counter})
	if err != nil {
		return 0, err
	}
	return found.(*nftables.CounterObj).Packets, nil
}
