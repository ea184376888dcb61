//go:build linux

package network

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Each function here is one phrase of an nftables rule.

const (
	register = unix.NFT_REG_1

	destinationOffset4 = 16
	destinationOffset6 = 24
	// Directions of a tracked connection.
	original, reply = 0, 1
)

func equals(data ...byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: data}
}

func meta(key expr.MetaKey) expr.Any {
	return &expr.Meta{Key: key, Register: register}
}

func payload(base expr.PayloadBase, offset, length int) expr.Any {
	return &expr.Payload{DestRegister: register, Base: base, Offset: uint32(offset), Len: uint32(length)}
}

func maskAndFlip(mask, flip []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: mask, Xor: flip}
}

func word(value uint32) []byte {
	return binary.NativeEndian.AppendUint32(nil, value)
}

// linkNamed matches a prefix, since it leaves out the closing zero byte.
func linkNamed(key expr.MetaKey, prefix string) []expr.Any {
	return []expr.Any{meta(key), equals([]byte(prefix)...)}
}

func notInGroup(group uint32) []expr.Any {
	return []expr.Any{meta(expr.MetaKeyIIFGROUP), &expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: word(group)}}
}

func linkNotNamed(key expr.MetaKey, prefix string) []expr.Any {
	return []expr.Any{meta(key), &expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: []byte(prefix)}}
}

func familyIs(family byte) []expr.Any {
	return []expr.Any{meta(expr.MetaKeyNFPROTO), equals(family)}
}

func destination(prefix netip.Prefix) []expr.Any { return addressIn(prefix, 0) }

// source relies on that address coming just before the destination, in both families.
func source(prefix netip.Prefix) []expr.Any { return addressIn(prefix, -prefix.Addr().BitLen()/8) }

func addressIn(prefix netip.Prefix, fromDestination int) []expr.Any {
	family, offset := byte(unix.NFPROTO_IPV4), destinationOffset4
	if prefix.Addr().Is6() {
		family, offset = unix.NFPROTO_IPV6, destinationOffset6
	}
	network := ipNet(prefix)
	return append(familyIs(family),
		payload(expr.PayloadBaseNetworkHeader, offset+fromDestination, len(network.IP)),
		maskAndFlip(network.Mask, make([]byte, len(network.IP))), equals(network.IP...))
}

func protocolIs(protocol byte) []expr.Any {
	return []expr.Any{meta(expr.MetaKeyL4PROTO), equals(protocol)}
}

func destinationPort(protocol byte, port uint16) []expr.Any {
	return append(protocolIs(protocol), payload(expr.PayloadBaseTransportHeader, 2, 2), equals(binary.BigEndian.AppendUint16(nil, port)...))
}

func icmp6Type(kind byte) []expr.Any {
	return append(protocolIs(unix.IPPROTO_ICMPV6), payload(expr.PayloadBaseTransportHeader, 0, 1), equals(kind))
}

func isReply() []expr.Any {
	return []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, equals(reply)}
}

func isOriginal() []expr.Any {
	return []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, equals(original)}
}

// sourceIsForged matches when the host would not route the source back over the same link.
func sourceIsForged() []expr.Any {
	return []expr.Any{&expr.Fib{Register: register, FlagSADDR: true, FlagIIF: true, ResultOIF: true}, equals(word(0)...)}
}

func addMark(bit uint32) []expr.Any {
	return []expr.Any{
		meta(expr.MetaKeyMARK), maskAndFlip(word(^bit), word(bit)),
		&expr.Meta{Key: expr.MetaKeyMARK, Register: register, SourceRegister: true},
	}
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: register, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.Redir{RegisterProtoMin: register},
	}
}

func count() []expr.Any      { return []expr.Any{&expr.Counter{}} }
func masquerade() []expr.Any { return []expr.Any{&expr.Masq{}} }
func accept() []expr.Any     { return []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}} }
func drop() []expr.Any       { return []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}} }
func resetTCP() []expr.Any   { return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}} }

func unreachable() []expr.Any {
	return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}
}

func goTo(chain string) []expr.Any {
	return []expr.Any{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}}
}
