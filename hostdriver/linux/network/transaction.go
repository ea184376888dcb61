//go:build linux

package network

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
)

// The nftables package encodes our expressions and reads our sets, but transactions are put together here:
// it cannot name a connection's addresses, own a table, or send a set of more than 64 KiB.

const (
	// genericHeader is the size of struct nfgenmsg.
	genericHeader = 4
	// elementsPerMessage keeps a list within an attribute's 64 KiB. It is even, as an interval is two elements.
	elementsPerMessage = 512
	// socketBuffer is a limit, and takes no memory.
	socketBuffer = 64 << 20
	// expiryInterval is how many milliseconds lie between the kernel's walks of a set whose elements expire.
	expiryInterval = 30_000
	// ownedTable is NFT_TABLE_F_OWNER.
	ownedTable = 2
)

// transaction is changes to one table, of which the kernel makes all or none.
type transaction struct {
	table    string
	messages []byte
	sets     uint32
}

func attribute(kind uint16, parts ...[]byte) []byte {
	size := unix.NLA_HDRLEN
	for _, part := range parts {
		size += len(part)
	}
	encoded := make([]byte, unix.NLA_HDRLEN, aligned(size))
	binary.NativeEndian.PutUint16(encoded, uint16(size))
	binary.NativeEndian.PutUint16(encoded[2:], kind)
	for _, part := range parts {
		encoded = append(encoded, part...)
	}
	return encoded[:aligned(size)]
}

func aligned(size int) int { return (size + 3) &^ 3 }

func nested(kind uint16, parts ...[]byte) []byte { return attribute(kind|unix.NLA_F_NESTED, parts...) }
func text(kind uint16, value string) []byte      { return attribute(kind, []byte(value), []byte{0}) }

func number(kind uint16, value uint32) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, value))
}

func appendMessage(to []byte, kind, flags uint16, generic []byte, attributes ...[]byte) []byte {
	start := len(to)
	to = append(append(to, make([]byte, unix.NLMSG_HDRLEN)...), generic...)
	for _, encoded := range attributes {
		to = append(to, encoded...)
	}
	binary.NativeEndian.PutUint32(to[start:], uint32(len(to)-start))
	binary.NativeEndian.PutUint16(to[start+4:], kind)
	binary.NativeEndian.PutUint16(to[start+6:], unix.NLM_F_REQUEST|flags)
	return to
}

// add relies on the table's name being attribute 1 of every kind of message.
func (t *transaction) add(kind, flags uint16, attributes ...[]byte) {
	generic := slices.Concat([]byte{unix.NFPROTO_INET, 0, 0, 0}, text(unix.NFTA_TABLE_NAME, t.table))
	t.messages = appendMessage(t.messages, unix.NFNL_SUBSYS_NFTABLES<<8|kind, flags, generic, attributes...)
}

func (t *transaction) addTable(flags uint32) {
	t.add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, number(unix.NFTA_TABLE_FLAGS, flags))
}

// deleteTable adds it first, and so succeeds whether or not it exists.
func (t *transaction) deleteTable() {
	t.add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE)
	t.add(unix.NFT_MSG_DELTABLE, 0)
}

// addChains adds the rules last, since they refer to chains. A chain that exists keeps its rules.
func (t *transaction) addChains(chains ...chain) {
	for _, c := range chains {
		attributes := [][]byte{text(unix.NFTA_CHAIN_NAME, c.name)}
		if c.kind != "" {
			attributes = append(attributes, text(unix.NFTA_CHAIN_TYPE, string(c.kind)), number(unix.NFTA_CHAIN_POLICY, uint32(nftables.ChainPolicyAccept)),
				nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, c.hook), number(unix.NFTA_HOOK_PRIORITY, uint32(c.priority))))
		}
		t.add(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, attributes...)
	}
	for _, c := range chains {
		for _, r := range c.rules {
			var comment []byte
			if r.name != "" {
				comment = attribute(unix.NFTA_RULE_USERDATA, userdata.AppendString(nil, userdata.TypeComment, r.name))
			}
			t.add(unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND,
				text(unix.NFTA_RULE_CHAIN, c.name), nested(unix.NFTA_RULE_EXPRESSIONS, r.expressions), comment)
		}
	}
}

func (t *transaction) flushChain(name string) {
	t.add(unix.NFT_MSG_DELRULE, 0, text(unix.NFTA_RULE_CHAIN, name))
}

func (t *transaction) deleteChain(name string) {
	t.add(unix.NFT_MSG_DELCHAIN, 0, text(unix.NFTA_CHAIN_NAME, name))
}

func (t *transaction) addSet(set nftables.Set) {
	t.sets++
	var flags uint32
	attributes := [][]byte{
		text(unix.NFTA_SET_NAME, set.Name), number(unix.NFTA_SET_ID, t.sets),
		number(unix.NFTA_SET_KEY_TYPE, set.KeyType.GetNFTMagic()), number(unix.NFTA_SET_KEY_LEN, set.KeyType.Bytes),
	}
	with := func(wanted bool, flag uint32, more ...[]byte) {
		if wanted {
			flags, attributes = flags|flag, append(attributes, more...)
		}
	}
	data := set.DataType.GetNFTMagic()
	if set.DataType == nftables.TypeVerdict {
		data = unix.NFT_DATA_VERDICT
	}
	with(set.Interval, unix.NFT_SET_INTERVAL)
	with(set.Dynamic, unix.NFT_SET_EVAL)
	with(set.IsMap, unix.NFT_SET_MAP, number(unix.NFTA_SET_DATA_TYPE, data), number(unix.NFTA_SET_DATA_LEN, set.DataType.Bytes))
	with(set.Timeout > 0, unix.NFT_SET_TIMEOUT, attribute(unix.NFTA_SET_TIMEOUT, binary.BigEndian.AppendUint64(nil, uint64(set.Timeout.Milliseconds()))),
		number(unix.NFTA_SET_GC_INTERVAL, expiryInterval))
	with(set.Size > 0, 0, nested(unix.NFTA_SET_DESC, number(unix.NFTA_SET_DESC_SIZE, set.Size)))
	// Without this, nft shows names as empty and groups reversed.
	with(set.KeyByteOrder == binaryutil.NativeEndian, 0,
		attribute(unix.NFTA_SET_USERDATA, userdata.AppendUint32(nil, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, 1)))
	t.add(unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE, append(attributes, number(unix.NFTA_SET_FLAGS, flags))...)
}

func (t *transaction) flushSet(name string) {
	t.add(unix.NFT_MSG_DELSETELEM, 0, text(unix.NFTA_SET_ELEM_LIST_SET, name))
}

func (t *transaction) deleteSet(name string) {
	t.add(unix.NFT_MSG_DELSET, 0, text(unix.NFTA_SET_NAME, name))
}

// element takes what mapsTo, leadsTo or endsInterval returns, or nil.
func element(key, more []byte) []byte {
	return nested(unix.NFTA_LIST_ELEM, nested(unix.NFTA_SET_ELEM_KEY, attribute(unix.NFTA_DATA_VALUE, key)), more)
}

func mapsTo(value []byte) []byte {
	return nested(unix.NFTA_SET_ELEM_DATA, attribute(unix.NFTA_DATA_VALUE, value))
}

func leadsTo(chain string) []byte {
	code := int32(unix.NFT_JUMP)
	return nested(unix.NFTA_SET_ELEM_DATA, nested(unix.NFTA_DATA_VERDICT, number(unix.NFTA_VERDICT_CODE, uint32(code)), text(unix.NFTA_VERDICT_CHAIN, chain)))
}

func endsInterval() []byte { return number(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END) }

func (t *transaction) addElements(set string, elements ...[]byte) {
	t.changeElements(unix.NFT_MSG_NEWSETELEM, unix.NLM_F_CREATE, set, elements)
}

func (t *transaction) deleteElements(set string, elements ...[]byte) {
	t.changeElements(unix.NFT_MSG_DELSETELEM, 0, set, elements)
}

func (t *transaction) changeElements(kind, flags uint16, set string, elements [][]byte) {
	for some := range slices.Chunk(elements, elementsPerMessage) {
		t.add(kind, flags, text(unix.NFTA_SET_ELEM_LIST_SET, set), nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, some...))
	}
}

// channel is a netlink socket to nftables, for one caller at a time. It is kept, since closing one waits for the kernel's cleanup.
type channel struct {
	fd     int
	buffer []byte
}

// openChannel also gets the kernel's notices to these groups.
func openChannel(groups uint32) (*channel, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, os.NewSyscallError("opening a socket to nftables", err)
	}
	for plain, forced := range map[int]int{unix.SO_SNDBUF: unix.SO_SNDBUFFORCE, unix.SO_RCVBUF: unix.SO_RCVBUFFORCE} {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBuffer) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, plain, socketBuffer)
		}
	}
	c := &channel{fd, make([]byte, 32<<10)}
	// An error would otherwise quote the whole message.
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1),
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups})); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// commit empties the transaction. The kernel does the work within the write, and answers only with errors.
func (c *channel) commit(t *transaction) error {
	if len(t.messages) == 0 {
		return nil
	}
	subsystem := []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}
	batch := append(appendMessage(nil, unix.NFNL_MSG_BATCH_BEGIN, 0, subsystem), t.messages...)
	t.messages = nil
	if _, err := unix.Write(c.fd, appendMessage(batch, unix.NFNL_MSG_BATCH_END, 0, subsystem)); err != nil {
		return os.NewSyscallError("writing to nftables", err)
	}
	var refusal error
	err := c.drain(func(m syscall.NetlinkMessage) {
		if m.Header.Type == unix.NLMSG_ERROR && refusal == nil {
			refusal = os.NewSyscallError("nftables", unix.Errno(-int32(binary.NativeEndian.Uint32(m.Data))))
		}
	})
	return errors.Join(refusal, err)
}

// drain reads all that waits. It returns ENOBUFS if messages were lost.
func (c *channel) drain(each func(syscall.NetlinkMessage)) (lost error) {
	for {
		size, _, err := syscall.Recvfrom(c.fd, c.buffer, unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return lost
		case errors.Is(err, unix.ENOBUFS):
			lost = err
			continue
		case err != nil:
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(c.buffer[:size])
		if err != nil {
			lost = unix.ENOBUFS
		}
		for _, m := range messages {
			each(m)
		}
	}
}

func (c *channel) close() {
	if c != nil && c.fd >= 0 {
		_ = unix.Close(c.fd)
		c.fd = -1
	}
}
