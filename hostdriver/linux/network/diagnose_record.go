//go:build linux

package network

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// The kernel keeps the record of refused packets, in one set for each reason and family. An
// entry is a link, two addresses, a protocol and a port, and its time left tells when it was last hit.
const (
	recordLife = 10 * time.Minute
	recordSize = 4096
	// Each link has a rate of its own, so that one sandbox's scan takes at most 700 entries.
	recordsPerSecond, recordBurst = 1, 100
	rateSet                       = "record-rate"
)

var refusalReasons = []string{
	hostdriver.RefusedNoInternet, hostdriver.RefusedHost, hostdriver.RefusedPrivate, hostdriver.RefusedForged, hostdriver.RefusedInbound,
}

type recordFamily struct {
	suffix            string
	address           nftables.SetDatatype
	destinationOffset int
	matches           []expr.Any
}

var recordFamilies = []recordFamily{
	{"4", nftables.TypeIPAddr, destinationOffset4, []expr.Any{meta(expr.MetaKeyNFPROTO), equals(unix.NFPROTO_IPV4)}},
	{"6", nftables.TypeIP6Addr, destinationOffset6, []expr.Any{
		meta(expr.MetaKeyNFPROTO), equals(unix.NFPROTO_IPV6),
		// Every kernel greets its link's multicast groups unasked.
		payload(expr.PayloadBaseNetworkHeader, destinationOffset6, 2), &expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: []byte{0xff, 0x02}},
	}},
}

func (f recordFamily) set(reason string) string {
	return "refused-" + reason + f.suffix
}

func recordSets(table *nftables.Table) []*nftables.Set {
	var sets []*nftables.Set
	add := func(name string, key nftables.SetDatatype, size uint32) {
		sets = append(sets, &nftables.Set{
			Table: table, ID: uint32(len(sets) + 1), Name: name, KeyType: key, Size: size, Dynamic: true, HasTimeout: true, Timeout: recordLife,
		})
	}
	add(rateSet, nftables.TypeIFName, hostdriver.MaxSlots)
	// Without this, nft shows each name as empty.
	sets[0].KeyByteOrder = binaryutil.NativeEndian
	for _, reason := range refusalReasons {
		for _, f := range recordFamilies {
			add(f.set(reason), nftables.MustConcatSetType(nftables.TypeIFName, f.address, f.address, nftables.TypeInetProto, nftables.TypeInetService), recordSize)
		}
	}
	return sets
}

// recording is the chain that records a packet for a reason. The verdict has a
// rule of its own, so that it holds when the rate is passed or a set is full.
func recording(reason string, link expr.MetaKey, verdict []expr.Any) chain {
	c := chain{Chain: nftables.Chain{Name: reason}}
	for _, f := range recordFamilies {
		// A key's parts lie in consecutive registers of four bytes, of which the link's name takes the first four.
		size := f.address.Bytes
		from := uint32(unix.NFT_REG32_04)
		to, protocol, port := from+size/4, from+size/2, from+size/2+1
		c.rules = append(c.rules, namedRule{expressions: slices.Concat(f.matches, []expr.Any{
			meta(link),
			&expr.Dynset{SetName: rateSet, SrcRegKey: register, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{
				&expr.Limit{Type: expr.LimitTypePkts, Rate: recordsPerSecond, Unit: expr.LimitTimeSecond, Burst: recordBurst},
			}},
			meta(link),
			&expr.Payload{DestRegister: from, Base: expr.PayloadBaseNetworkHeader, Offset: uint32(f.destinationOffset) - size, Len: size},
			&expr.Payload{DestRegister: to, Base: expr.PayloadBaseNetworkHeader, Offset: uint32(f.destinationOffset), Len: size},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: protocol},
			&expr.Payload{DestRegister: port, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Dynset{SetName: f.set(reason), SrcRegKey: register, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: count()},
		})})
	}
	c.rules = append(c.rules, namedRule{expressions: verdict})
	return c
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
