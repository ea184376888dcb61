//go:build linux

package model

import (
	"encoding/binary"
	"errors"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// FreeBSD's netlink has Linux's framing and numbers, except that an error is positive (sys/netlink/netlink.h).

// pfFamily is whatever genl_register_family had free.
const pfFamily = 0x13

// fields are a request's attributes. Reading one of the wrong size spoils the request, as in sys/netlink/netlink_message_parser.c.
type fields struct {
	values  map[uint16]syscall.NetlinkRouteAttr
	spoiled bool
}

// take returns zeros for one that was not given.
func (f *fields) take(kind uint16, size int) []byte {
	attribute, given := f.values[kind]
	delete(f.values, kind)
	if given && len(attribute.Value) == size {
		return attribute.Value
	}
	f.spoiled = f.spoiled || given
	return make([]byte, size)
}

func (f *fields) text(kind uint16) string {
	value, terminated := text(f.values[kind].Value)
	delete(f.values, kind)
	f.spoiled = f.spoiled || !terminated
	return value
}

func (f *fields) uint32(kind uint16) uint32 { return binary.NativeEndian.Uint32(f.take(kind, 4)) }

// check follows the last take.
func (f *fields) check() error {
	for kind := range f.values {
		return notModelled("netlink's attribute %d", kind)
	}
	if f.spoiled {
		return kernel.EINVAL
	}
	return nil
}

// attribute takes bytes, or a number whose type has the size that the kernel writes.
func attribute(kind int, value any) []byte {
	encoded, err := binary.Append(nil, binary.NativeEndian, value)
	if err != nil {
		panic(err)
	}
	return nl.NewRtAttr(kind, encoded).Serialize()
}

func nested(kind int, attributes ...[]byte) []byte {
	return attribute(kind, slices.Concat(attributes...))
}

// answer has the attributes of each message. A dump ends with NLMSG_DONE in place of an acknowledgement.
type answer struct {
	messages [][]byte
	dump     bool
}

func single(attributes ...[]byte) answer {
	return answer{messages: [][]byte{slices.Concat(attributes...)}}
}

// Netlink is nl_receive_message in sys/netlink/netlink_io.c, for one request.
func (h *Host) Netlink(request []byte, receive func([]byte) bool) error {
	messages, err := h.answer(request)
	// A read takes as many as happen to be there.
	for some := range slices.Chunk(messages, 7) {
		if !receive(slices.Concat(some...)) {
			return nil
		}
	}
	if err == nil {
		err = kernel.EAGAIN
	}
	return err
}

func (h *Host) answer(request []byte) (messages [][]byte, err error) {
	h.mu.Lock()
	defer h.leave(&err)
	parsed, err := syscall.ParseNetlinkMessage(request)
	if err != nil || len(parsed) != 1 || int(parsed[0].Header.Len) != len(request) || len(parsed[0].Data) < unix.GENL_HDRLEN {
		return nil, notModelled("netlink's request %x", request)
	}
	header, command := parsed[0].Header, parsed[0].Data[0]
	values, err := nl.ParseRouteAttrAsMap(parsed[0].Data[unix.GENL_HDRLEN:])
	var answered answer
	switch given := (&fields{values: values}); {
	case header.Flags&unix.NLM_F_REQUEST == 0:
	case err != nil:
		err = kernel.EINVAL
	case header.Type == unix.GENL_ID_CTRL && command == unix.CTRL_CMD_GETFAMILY:
		if name := given.text(unix.CTRL_ATTR_FAMILY_NAME); name != "pfctl" {
			return nil, notModelled("netlink's family %q", name)
		}
		answered, err = single(attribute(unix.CTRL_ATTR_FAMILY_NAME, kernel.CString("pfctl")), attribute(unix.CTRL_ATTR_FAMILY_ID, uint16(pfFamily))), given.check()
	case header.Type == pfFamily:
		answered, err = h.pf.answer(command, given)
	default:
		err = kernel.EOPNOTSUPP
	}
	errno, refused := errors.AsType[kernel.Errno](err)
	if err != nil && !refused {
		return nil, err
	}
	add := func(kind, flags uint16, body ...[]byte) {
		joined := slices.Concat(body...)
		message, _ := binary.Append(nil, binary.NativeEndian, syscall.NlMsghdr{Len: uint32(unix.NLMSG_HDRLEN + len(joined)), Type: kind, Flags: flags, Seq: header.Seq})
		messages = append(messages, append(message, joined...))
	}
	if refused {
		add(unix.NLMSG_ERROR, 0, cInt(int(errno)), request)
		return messages, nil
	}
	for _, attributes := range answered.messages {
		add(header.Type, header.Flags, []byte{command, 0, 0, 0}, attributes)
	}
	if answered.dump {
		add(unix.NLMSG_DONE, 0, cInt(0))
	} else if header.Flags&unix.NLM_F_ACK != 0 {
		add(unix.NLMSG_ERROR, 0, cInt(0), request[:unix.NLMSG_HDRLEN])
	}
	return messages, nil
}
