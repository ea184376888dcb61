//go:build linux

package network

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// The kernel keeps the record of refused packets, in one set for each reason and family. An
// entry is a link, two addresses, a protocol and a port, and its time left tells when it was last hit.
const (
	recordLife = 10 * time.Minute
	recordSize = 16384
	// Each link has a rate of its own, so that one sandbox's scan takes at most 700 entries.
	recordsPerSecond, recordBurst = 1, 100
	rateSet                       = "record-rate"
	// countsSet counts all that each link had refused, whatever the rate.
	countsSet = "refused-counts"

	refuseChain = "refuse"
)

var refusalReasons = []string{
	hostdriver.RefusedNoInternet, hostdriver.RefusedHost, hostdriver.RefusedPrivate, hostdriver.RefusedForged, hostdriver.RefusedInbound,
	hostdriver.RefusedPolicy, hostdriver.RefusedConnections,
}

type recordFamily struct {
	suffix            string
	address           nftables.SetDatatype
	destinationOffset int
	matches           phrase
}

var recordFamilies = []recordFamily{
	{"4", nftables.TypeIPAddr, destinationOffset4, familyIs(unix.NFPROTO_IPV4)},
	// Every kernel greets its link's multicast groups unasked.
	{"6", nftables.TypeIP6Addr, destinationOffset6, append(familyIs(unix.NFPROTO_IPV6), say(payload(expr.PayloadBaseNetworkHeader, destinationOffset6, 2), differs(0xff, 0x02))...)},
}

func (f recordFamily) set(reason string) string {
	return "refused-" + reason + f.suffix
}

func recordSets() []nftables.Set {
	rates := linkSet(rateSet, hostdriver.MaxSlots)
	rates.Timeout = recordLife
	sets := []nftables.Set{rates, linkSet(countsSet, 2*hostdriver.MaxSlots)}
	for _, reason := range refusalReasons {
		for _, f := range recordFamilies {
			key := nftables.MustConcatSetType(nftables.TypeIFName, f.address, f.address, nftables.TypeInetProto, nftables.TypeInetService)
			sets = append(sets, nftables.Set{Name: f.set(reason), KeyType: key, Size: recordSize, Dynamic: true, Timeout: recordLife})
		}
	}
	return sets
}

// refusalChain has a prefix, since nft takes some of the reasons for keywords.
func refusalChain(reason string) string { return "refused-" + reason }

func refuseAs(reason string) phrase { return goTo(refusalChain(reason)) }

// refusalChains has one for each reason. The verdict has a rule of its own, so that it holds when the rate is passed or a set is full.
func refusalChains() []chain {
	chains := []chain{
		// Refusing, not dropping, makes a blocked connection fail at once.
		plain(refuseChain,
			rule("answer TCP with a reset", protocolIs(unix.IPPROTO_TCP), resetTCP()),
			rule("answer all else as unreachable", unreachable())),
	}
	for _, reason := range refusalReasons {
		var rules []namedRule
		switch reason {
		case hostdriver.RefusedInbound:
			rules = append(recording(reason, expr.MetaKeyOIFNAME), step(drop()))
		case hostdriver.RefusedForged:
			rules = append(recording(reason, expr.MetaKeyIIFNAME), step(drop()))
		default:
			// A reply in a flow that is now forbidden is not the sandbox's doing.
			rules = slices.Concat([]namedRule{step(isReply(), drop())}, recording(reason, expr.MetaKeyIIFNAME), []namedRule{step(goTo(refuseChain))})
		}
		chains = append(chains, plain(refusalChain(reason), rules...))
	}
	return chains
}

func recording(reason string, link expr.MetaKey) (rules []namedRule) {
	update := func(set string, with expr.Any) expr.Any {
		return &expr.Dynset{SetName: set, SrcRegKey: register, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{with}}
	}
	for _, f := range recordFamilies {
		if link == expr.MetaKeyIIFNAME {
			rules = append(rules, step(f.matches, say(meta(link), update(countsSet, &expr.Counter{}))))
		}
		size := f.address.Bytes
		from := uint32(firstWord + unix.IFNAMSIZ/4)
		to, protocol, port := from+size/4, from+size/2, from+size/2+1
		rules = append(rules, step(f.matches, say(
			meta(link),
			update(rateSet, &expr.Limit{Type: expr.LimitTypePkts, Rate: recordsPerSecond, Unit: expr.LimitTimeSecond, Burst: recordBurst}),
			meta(link),
			&expr.Payload{DestRegister: from, Base: expr.PayloadBaseNetworkHeader, Offset: uint32(f.destinationOffset) - size, Len: size},
			&expr.Payload{DestRegister: to, Base: expr.PayloadBaseNetworkHeader, Offset: uint32(f.destinationOffset), Len: size},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: protocol},
			&expr.Payload{DestRegister: port, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			update(f.set(reason), &expr.Counter{}),
		)))
	}
	return rules
}

// readRefusals returns one set's entries, and how many it has.
func (n *Network) readRefusals(reason string, family recordFamily) (refusals []hostdriver.Refusal, size int, err error) {
	entries, err := n.record.elements(family.set(reason))
	now := time.Now()
	for _, entry := range entries {
		link, refusal, ok := family.decode(entry, now)
		if id, ours := n.instanceOf(link); ok && ours {
			refusal.Instance, refusal.Reason = id, reason
			refusals = append(refusals, refusal)
		}
	}
	return refusals, len(entries), err
}

// decode reads an entry back, and returns the name of its link too.
func (f recordFamily) decode(entry nftables.SetElement, now time.Time) (link string, refusal hostdriver.Refusal, ok bool) {
	size := int(f.address.Bytes)
	if len(entry.Key) != unix.IFNAMSIZ+2*size+8 || entry.Counter == nil {
		return "", refusal, false
	}
	addresses, rest := entry.Key[unix.IFNAMSIZ:], entry.Key[unix.IFNAMSIZ+2*size:]
	from, _ := netip.AddrFromSlice(addresses[:size])
	to, _ := netip.AddrFromSlice(addresses[size : 2*size])
	refusal.Protocol, refusal.Packets, refusal.Last = protocolName(rest[0]), entry.Counter.Packets, now.Add(entry.Expires-recordLife)
	refusal.From, refusal.To = netip.AddrPortFrom(from, 0), endpoint(to, rest[0], binary.BigEndian.Uint16(rest[4:]))
	return unix.ByteSliceToString(entry.Key[:unix.IFNAMSIZ]), refusal, true
}
