//go:build linux

package model

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// From libexec/rc/rc.d/pflog and libexec/rc/rc.conf.
	pflogFile, pflogPIDFile = "/var/log/pflog", "/var/run/pflogd.pid"
	// logGroup is where nftables sends what pf would write to pflog0.
	logGroup = 7
	// Linux doubles logSocketBytes.
	logSocketBytes = 4 << 20
)

// logStatement describes a rule as pflog_print in contrib/tcpdump/print-pflog.c does. One in an anchor has the number of the
// main ruleset's rule that led there, and 15 bytes of the anchor's own name (pflog_packet in sys/netpfil/pf/if_pflog.c).
func (c *compiler) logStatement(s step) string {
	if !s.log {
		return ""
	}
	number := strconv.Itoa(slices.Index(c.rulesets[s.anchor].ofKind(filterKind), s.rule))
	if len(s.callers) > 0 {
		caller := s.callers[len(s.callers)-1].rule
		number = fmt.Sprintf("%d.%.15s.%s", slices.Index(c.rulesets[mainRuleset].ofKind(filterKind), caller), path.Base(s.anchor), number)
	}
	return fmt.Sprintf(`log prefix "rule %s/0(match): %s %s" group %d`, number, strings.Fields(s.action)[0], c.direction, logGroup)
}

// packetLog is pflog0 and its readers. pflogd writes its buffer to the file at SIGALRM (contrib/pf/pflogd/pflogd.c).
type packetLog struct {
	socket            *nl.NetlinkSocket
	daemon            bool
	buffered, written []string
	taps              map[*tap]bool
}

func openLog() (*packetLog, error) {
	const configure, commandAttribute, modeAttribute, thresholdAttribute, bind, copyPacket = 1, 1, 2, 5, 1, 2
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_ULOG<<8|configure, 0)
	request.AddData(&nl.Nfgenmsg{ResId: nl.Swap16(logGroup)})
	request.AddData(nl.NewRtAttr(commandAttribute, []byte{bind}))
	request.AddData(nl.NewRtAttr(modeAttribute, []byte{0, 0, 0, 128, copyPacket, 0}))
	request.AddData(nl.NewRtAttr(thresholdAttribute, []byte{0, 0, 0, 1}))
	return &packetLog{socket: socket, taps: map[*tap]bool{}}, errors.Join(socket.SetReceiveBufferSize(logSocketBytes, true), socket.Send(request))
}

// StartLog is `service pflog start`.
func (h *Host) StartLog() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.log == nil {
		if h.log, err = openLog(); err != nil {
			return err
		}
	}
	h.log.distribute()
	h.log.daemon = true
	return nil
}

// distribute hands each reader what has been logged by now. It reads no more than the socket can hold, or a flood would keep it here.
func (l *packetLog) distribute() {
	const leastMessageBytes = 512
	buffer, names := make([]byte, 64<<10), map[uint32]string{}
	for range 2 * logSocketBytes / leastMessageBytes {
		size, _, err := unix.Recvfrom(l.socket.GetFd(), buffer, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.ENOBUFS) {
			for t := range l.taps {
				t.dropped++
			}
			continue
		} else if err != nil {
			return
		}
		messages, _ := syscall.ParseNetlinkMessage(buffer[:size])
		for _, message := range messages {
			if message.Header.Type != unix.NFNL_SUBSYS_ULOG<<8 {
				continue
			}
			entry := readEntry(message.Data[nl.SizeofNfgenmsg:], names)
			if l.daemon {
				l.buffered = append(l.buffered, entry.String())
			}
			for t := range l.taps {
				t.catch(entry)
			}
		}
	}
}

func (l *packetLog) stop() {
	if l != nil {
		l.socket.Close()
		clear(l.taps)
	}
}

// logEntry is a packet with the prefix that logStatement gave it.
type logEntry struct {
	rule, link string
	packet     []byte
}

// readEntry keeps in names the interfaces that it has looked up.
func readEntry(message []byte, names map[uint32]string) logEntry {
	const inDevice, outDevice, payload, prefix = 4, 5, 9, 10
	attributes, _ := nl.ParseRouteAttrAsMap(message)
	entry, device := logEntry{rule: strings.TrimRight(string(attributes[prefix].Value), "\x00"), packet: attributes[payload].Value}, attributes[inDevice].Value
	if strings.HasSuffix(entry.rule, " out") {
		device = attributes[outDevice].Value
	}
	index := binary.BigEndian.Uint32(device)
	if names[index] == "" {
		names[index] = "?"
		if link, err := netlink.LinkByIndex(int(index)); err == nil {
			names[index] = link.Attrs().Name
		}
	}
	entry.link = names[index]
	return entry
}

// String is what tcpdump prints with -n -e -q -tt (print-ip.c, print-ip6.c, print-tcp.c and print-udp.c).
func (e logEntry) String() string {
	// A packet may end before its headers do.
	packet := append(slices.Clone(e.packet), make([]byte, 80)...)
	var protocol, headerBytes, totalBytes int
	var addresses []byte
	if packet[0]>>4 == 4 {
		protocol, headerBytes, totalBytes, addresses = int(packet[9]), int(packet[0]&15)*4, int(binary.BigEndian.Uint16(packet[2:])), packet[12:20]
	} else {
		protocol, headerBytes, totalBytes, addresses = int(packet[6]), 40, 40+int(binary.BigEndian.Uint16(packet[4:])), packet[8:40]
	}
	from, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	to, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	inner, length := packet[headerBytes:], totalBytes-headerBytes
	withPorts := func() string {
		return fmt.Sprintf("%s.%d > %s.%d", from, binary.BigEndian.Uint16(inner), to, binary.BigEndian.Uint16(inner[2:]))
	}
	summary := fmt.Sprintf("%s > %s:  ip-proto-%d %d", from, to, protocol, length)
	switch protocol {
	case unix.IPPROTO_TCP:
		summary = fmt.Sprintf("%s: tcp %d", withPorts(), length-int(inner[12]>>4)*4)
	case unix.IPPROTO_UDP:
		summary = fmt.Sprintf("%s: UDP, length %d", withPorts(), length-8)
	case unix.IPPROTO_ICMP:
		summary = fmt.Sprintf("%s > %s: ICMP type-#%d, length %d", from, to, inner[0], length)
	case unix.IPPROTO_ICMPV6:
		summary = fmt.Sprintf("%s > %s: ICMP6, unknown icmp6 type (%d), length %d", from, to, inner[0], length)
	}
	now := time.Now()
	return fmt.Sprintf("%d.%06d %s on %s: %s\n", now.Unix(), now.Nanosecond()/1000, e.rule, e.link, summary)
}

// pkill is bin/pkill/pkill.c, which takes a signal before its options. It knows only pflogd.
func (h *Host) pkill(c *call, args []string) error {
	if len(args) == 0 || args[0] != "-ALRM" {
		return c.notModelled()
	}
	given, args, err := c.getopt(args[1:], "DF:G:ILM:N:P:SU:ac:d:fg:ij:lnoqs:t:u:vx", "Fx")
	switch {
	case err != nil:
		return err
	case given.last('F') != pflogPIDFile || len(args) != 1:
		return c.notModelled()
	case h.log == nil || !h.log.daemon:
		return c.exit(3, "Cannot open pidfile `%s': No such file or directory", pflogPIDFile)
	case args[0] != "pflogd":
		return errExit
	}
	h.log.distribute()
	h.log.written, h.log.buffered = append(h.log.written, h.log.buffered...), nil
	return nil
}

// tcpdump reads only pflogd's file, and only in one format.
func (h *Host) tcpdump(c *call, args []string) error {
	given, args, err := c.getopt(args, "aAbB:c:C:dDeE:fF:G:hHi:Ij:JKlLm:M:nNOpqQ:r:s:StT:uUvV:w:W:xXy:Yz:Z:#", "cenqrt")
	most, countErr := strconv.Atoi(given.last('c'))
	switch {
	case err != nil:
		return err
	case len(args) > 0 || given.last('r') != pflogFile || !given.has('n') || !given.has('e') || !given.has('q') || len(given['t']) != 2:
		return c.notModelled()
	case errors.Is(countErr, strconv.ErrRange) || most <= 0:
		return c.fail("invalid packet count %s", given.last('c'))
	case h.log == nil || !h.log.daemon:
		return c.fail("%s: No such file or directory", pflogFile)
	}
	c.note("reading from file %s, link-type PFLOG (OpenBSD pflog file), snapshot length 116", pflogFile)
	c.printf("%s", strings.Join(h.log.written[:min(most, len(h.log.written))], ""))
	return nil
}
