package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// From sys/netlink/netlink.h and netlink_generic.h.
const (
	messageHeaderBytes, genericHeaderBytes, attributeHeaderBytes = 16, 4, 4

	flagRequest, flagAck      = 0x1, 0x4
	messageError, messageDone = 2, 3
	attributeTypeMask         = 0x3fff

	controlFamily, getFamily = 0x10, 3
	familyID, familyName     = 1, 2
)

var (
	native = binary.NativeEndian

	errNoPF = errors.New("pf is not loaded")
	// lastSequence tells a request's replies from those that an earlier one left on the socket.
	lastSequence atomic.Uint32
)

// attributes are the body of a message, or of a nested attribute. One that is missing reads as zero.
type attributes []byte

func padded(size int) int { return (size + 3) &^ 3 }

func (a attributes) with(kind uint16, value ...byte) attributes {
	a = native.AppendUint16(native.AppendUint16(a, uint16(attributeHeaderBytes+len(value))), kind)
	return append(append(a, value...), make([]byte, padded(len(value))-len(value))...)
}

func (a attributes) withNumber(kind uint16, value uint32) attributes {
	return a.with(kind, native.AppendUint32(nil, value)...)
}

// withAddress fills a struct pf_addr, which has IPv4 at its start.
func (a attributes) withAddress(kind uint16, address []byte) attributes {
	var value [16]byte
	copy(value[:], address)
	return a.with(kind, value[:]...)
}

func (a attributes) withPort(kind, port uint16) attributes {
	return a.with(kind, binary.BigEndian.AppendUint16(nil, port)...)
}

func (a attributes) get(kind uint16) attributes {
	for len(a) >= attributeHeaderBytes {
		size := int(native.Uint16(a))
		if size < attributeHeaderBytes || size > len(a) {
			break
		}
		if native.Uint16(a[2:])&attributeTypeMask == kind {
			return a[attributeHeaderBytes:size]
		}
		a = a[min(padded(size), len(a)):]
	}
	return nil
}

// number reads one of any width, as both architectures are little-endian.
func (a attributes) number(kind uint16) uint64 {
	var value [8]byte
	copy(value[:], a.get(kind))
	return binary.LittleEndian.Uint64(value[:])
}

func (a attributes) endpoint(addressKind, portKind uint16, addressBytes int) netip.AddrPort {
	value, port := a.get(addressKind), [2]byte{}
	address, _ := netip.AddrFromSlice(value[:min(addressBytes, len(value))])
	copy(port[:], a.get(portKind))
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(port[:]))
}

// exchange sends one command, and hands each reply to each until the kernel says that it is done.
func exchange(host kernel.Kernel, family uint16, command byte, body attributes, each func(attributes)) (failure error) {
	sequence := lastSequence.Add(1)
	request := native.AppendUint32(nil, uint32(messageHeaderBytes+genericHeaderBytes+len(body)))
	request = native.AppendUint16(native.AppendUint16(request, family), flagRequest|flagAck)
	request = append(native.AppendUint32(native.AppendUint32(request, sequence), 0), command, 0, 0, 0)
	err := host.Netlink(append(request, body...), func(messages []byte) bool {
		for {
			const least = messageHeaderBytes + genericHeaderBytes
			if len(messages) < least || native.Uint32(messages) < least || int(native.Uint32(messages)) > len(messages) {
				failure = fmt.Errorf("netlink's reply to command %d is cut short", command)
				return false
			}
			size := int(native.Uint32(messages))
			switch kind := native.Uint16(messages[4:]); {
			case native.Uint32(messages[8:]) != sequence:
			case kind == messageError || kind == messageDone:
				// Unlike Linux's, the number is positive.
				if number := native.Uint32(messages[messageHeaderBytes:]); number != 0 {
					failure = kernel.Errno(number)
				}
				return false
			default:
				each(messages[least:size])
			}
			if messages = messages[min(padded(size), len(messages)):]; len(messages) == 0 {
				return true
			}
		}
	})
	return errors.Join(err, failure)
}

// pfLink asks pf through netlink, as pfctl does, where a run of pfctl would cost too much.
type pfLink struct {
	host kernel.Kernel
	// family is 0 until it has been looked up. It changes if pf is loaded again.
	family atomic.Uint32
}

func (p *pfLink) lookUpFamily() error {
	err := exchange(p.host, controlFamily, getFamily, attributes{}.with(familyName, kernel.CString("pfctl")...), func(reply attributes) {
		p.family.Store(uint32(reply.number(familyID)))
	})
	if errors.Is(err, kernel.ENOENT) {
		return errNoPF
	}
	return err
}

func (p *pfLink) ask(command byte, body attributes, each func(attributes)) error {
	if p.family.Load() == 0 {
		if err := p.lookUpFamily(); err != nil {
			return err
		}
	}
	return exchange(p.host, uint16(p.family.Load()), command, body, each)
}
