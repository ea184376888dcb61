package network

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

const (
	logInterface = "pflog0"
	// logSnap covers pflog's header, IPv6's and the ports.
	logSnap = 160

	mostRefusals = 32
	refusalLife  = 10 * time.Minute
)

// refusals is what has been read of pf's log. The kernel bounds what waits between two reads.
type refusals struct {
	tap     kernel.Tap
	dropped uint32
	logged  map[hostdriver.ID]logged
	// counts has those that are current. Each reading of a rule locks the whole firewall, so a quiet link's are not read again.
	counts map[hostdriver.ID]*count
}

// logged is one link's part of the log.
type logged struct {
	recent []hostdriver.Refusal
	// packets counts them all. earlier is those before the anchor's last load, which started its counters again.
	packets, earlier uint64
}

func (r *refusals) restart(id hostdriver.ID) {
	if link, found := r.logged[id]; found {
		link.earlier = link.packets
		r.logged[id] = link
	}
}

// count is the sum of an anchor's counters.
type count struct {
	of      *loadedLink
	packets uint64
	read    bool
}

func (r *refusals) close() (err error) {
	if r.tap != nil {
		err = r.tap.Close()
	}
	r.tap, r.dropped = nil, 0
	return err
}

// openLog may find pflog0 missing, and then Denials has counts alone. Checks says what to do.
func (n *Network) openLog() {
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	if n.refusals.tap == nil {
		n.refusals.tap, _ = n.host.Tap(logInterface, logSnap)
		clear(n.refusals.counts)
	}
}

// readRefusals empties both of the kernel's buffers.
func (n *Network) readRefusals() {
	r := &n.refusals
	for range 2 {
		if r.tap == nil {
			clear(r.counts)
			return
		}
		records, dropped, err := r.tap.Read()
		if err != nil {
			_ = r.close()
			dropped = 0
		}
		if err != nil || dropped != r.dropped {
			r.dropped = dropped
			clear(r.counts)
		}
		for packet := range loggedPackets(records) {
			id, ours := n.idOfLink(packet.link)
			if link := n.links[id]; ours && link != nil && link.reasons[packet.rule] != "" {
				packet.Instance, packet.Reason = id, link.reasons[packet.rule]
				// The log has a query as rdr left it.
				if port := packet.To.Port(); packet.To.Addr() == loopback && (port == n.loaded.DNSPackets || port == n.loaded.DNSStreams) {
					packet.To = netip.AddrPortFrom(n.Nameserver(), 53)
				}
				old := r.logged[id]
				r.logged[id] = logged{remember(old.recent, packet.Refusal), old.packets + 1, old.earlier}
				delete(r.counts, id)
			}
		}
	}
}

// remember keeps the newest last.
func remember(recent []hostdriver.Refusal, refusal hostdriver.Refusal) []hostdriver.Refusal {
	at := slices.IndexFunc(recent, func(old hostdriver.Refusal) bool { return old.Flow == refusal.Flow && old.Reason == refusal.Reason })
	if at >= 0 {
		refusal.Packets += recent[at].Packets
		recent = slices.Delete(recent, at, at+1)
	} else if len(recent) == mostRefusals {
		recent = slices.Delete(recent, 0, 1)
	}
	return append(recent, refusal)
}

// loggedPackets reads records of struct bpf_hdr (sys/net/bpf.h), and yields the blocked packets among them.
func loggedPackets(records []byte) iter.Seq[loggedPacket] {
	const capturedAt, headerBytesAt, leastHeader, alignment = 16, 24, 26, 8
	return func(yield func(loggedPacket) bool) {
		for len(records) >= leastHeader {
			start := int(native.Uint16(records[headerBytesAt:]))
			end := start + int(native.Uint32(records[capturedAt:]))
			if start < leastHeader || end > len(records) {
				return
			}
			if packet, ok := readLogged(records[start:end]); ok {
				packet.Last, packet.Packets = time.Unix(int64(native.Uint64(records)), int64(native.Uint64(records[8:]))*1000), 1
				if !yield(packet) {
					return
				}
			}
			records = records[min((end+alignment-1)&^(alignment-1), len(records)):]
		}
	}
}

// readLogged reads a struct pfloghdr (sys/net/if_pflog.h) and the packet behind it, which a sandbox may have made up.
func readLogged(record []byte) (packet loggedPacket, ok bool) {
	const familyAt, actionAt, nameAt, anchorAt, ruleAt, leastHeader, actionDrop = 1, 2, 4, 20, 40, 61, 1
	if len(record) < leastHeader || record[0] < leastHeader || len(record) < padded(int(record[0])) || record[actionAt] != actionDrop {
		return packet, false
	}
	packet.link, packet.rule = kernel.GoString(record[nameAt:anchorAt]), int(int32(binary.BigEndian.Uint32(record[ruleAt:])))
	var protocol byte
	var addresses, rest []byte
	switch ip := record[padded(int(record[0])):]; {
	case record[familyAt] == inet && len(ip) >= 20:
		protocol, addresses = ip[9], ip[12:20]
		// Only a first fragment has ports.
		if binary.BigEndian.Uint16(ip[6:])&0x1fff == 0 {
			rest = ip[min(int(ip[0]&15)*4, len(ip)):]
		}
	case record[familyAt] == inet6 && len(ip) >= 40:
		protocol, addresses, rest = ip[6], ip[8:40], ip[40:]
	default:
		return packet, false
	}
	var port uint16
	if (protocol == protocolTCP || protocol == protocolUDP) && len(rest) >= 4 {
		port = binary.BigEndian.Uint16(rest[2:])
	}
	from, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	to, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	packet.From, packet.To, packet.Protocol = netip.AddrPortFrom(from, 0), netip.AddrPortFrom(to, port), "other"
	switch protocol {
	case protocolTCP:
		packet.Protocol = "tcp"
	case protocolUDP:
		packet.Protocol = "udp"
	case protocolICMP, protocolICMP6:
		packet.Protocol = "icmp"
	}
	return packet, true
}

// Denials runs no tool. It takes counts from the rules, and the sample from pflog0.
func (n *Network) Denials(ctx context.Context) (map[hostdriver.ID]hostdriver.Denials, error) {
	n.countingMu.Lock()
	defer n.countingMu.Unlock()
	counts, logs := n.takeRefusals()
	all := map[hostdriver.ID]hostdriver.Denials{}
	for id, count := range counts {
		if !count.read {
			packets, err := n.countRefused(id, count.of.outline)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			count.packets, count.read = packets, true
		}
		if packets := logs[id].earlier + count.packets; packets > 0 {
			all[id] = hostdriver.Denials{Packets: packets, Recent: logs[id].recent}
		}
	}
	return all, nil
}

func (n *Network) takeRefusals() (map[hostdriver.ID]*count, map[hostdriver.ID]logged) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	n.readRefusals()
	r, logs := &n.refusals, map[hostdriver.ID]logged{}
	for id, link := range n.links {
		if r.counts[id] == nil || r.counts[id].of != link {
			r.counts[id] = &count{of: link}
		}
	}
	for id, link := range r.logged {
		link.recent = slices.DeleteFunc(slices.Clone(link.recent), func(refusal hostdriver.Refusal) bool { return time.Since(refusal.Last) > refusalLife })
		logs[id] = link
	}
	return maps.Clone(r.counts), logs
}

func (n *Network) countRefused(id hostdriver.ID, loaded outline) (packets uint64, err error) {
	list, err := n.direct.rules(n.anchor(id), filterRules)
	if err != nil || list.count != loaded.counts[filterRules] {
		return 0, err
	}
	for number := range loaded.reasons {
		status, err := n.direct.rule(list, number)
		if errors.Is(err, errReplaced) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		packets += status.packets
	}
	return packets, nil
}
