//go:build linux

package model

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strconv"
	"time"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// bpfBufferBytes is the default of net.bpf.maxbufsize.
const bpfBufferBytes = 512 << 10

// bpfHeader is struct bpf_hdr of sys/net/bpf.h on a 64-bit machine, without the padding at its end.
type bpfHeader struct {
	Seconds, Microseconds int64
	Captured, Original    uint32
	Bytes                 uint16
}

// pflogHeader is struct pfloghdr of sys/net/if_pflog.h. Its numbers are in the network's order.
type pflogHeader struct {
	Length, Family, Action, Reason uint8
	Interface, Anchor              [16]byte
	Rule, RuleInAnchor             int32
	_                              [4]uint32 // uid to rule_pid
	Direction                      uint8
	_                              [3]byte
	_                              uint32 // ridentifier
	_                              [4]byte
}

// pflogRealHeaderBytes leaves out the padding.
const pflogRealHeaderBytes = 69

var logPrefix = regexp.MustCompile(`^rule (\d+)(?:\.(.*)\.(\d+))?/0\(match\): (\w+) (\w+)$`)

// tap is a descriptor of sys/net/bpf.c, which fills one buffer while another waits to be read.
type tap struct {
	host        *Host
	log         *packetLog
	snap        int
	store, hold []byte
	dropped     uint32
}

// Tap knows only pflog0.
func (h *Host) Tap(name string, snap int) (opened kernel.Tap, err error) {
	h.mu.Lock()
	defer h.leave(&err)
	switch {
	case name != "pflog0":
		return nil, notModelled("bpf on %s", name)
	case h.log == nil:
		return nil, kernel.ENXIO
	}
	h.log.distribute()
	t := &tap{host: h, log: h.log, snap: snap}
	h.log.taps[t] = true
	return t, nil
}

// header is pflog_packet in sys/netpfil/pf/if_pflog.c.
func (e logEntry) header() []byte {
	fields := logPrefix.FindStringSubmatch(e.rule)
	header := pflogHeader{Length: pflogRealHeaderBytes, Family: afInet6, Direction: pfOut, RuleInAnchor: -1}
	if e.packet[0]>>4 == 4 {
		header.Family = afInet
	}
	if fields[4] == "block" {
		header.Action = 1
	}
	if fields[5] == "in" {
		header.Direction = pfIn
	}
	copy(header.Interface[:], e.link)
	copy(header.Anchor[:], fields[2])
	number, _ := strconv.Atoi(fields[1])
	header.Rule = int32(number)
	if number, err := strconv.Atoi(fields[3]); err == nil {
		header.RuleInAnchor = int32(number)
	}
	encoded, _ := binary.Append(nil, binary.BigEndian, header)
	return encoded
}

func wordAligned(buffer []byte) []byte { return append(buffer, make([]byte, -len(buffer)&7)...) }

// catch is catchpacket. The header is padded so that the packet behind pflog's starts on a word.
func (t *tap) catch(entry logEntry) {
	packet, now := append(entry.header(), entry.packet...), time.Now()
	captured := min(len(packet), t.snap)
	record, _ := binary.Append(nil, binary.NativeEndian, bpfHeader{now.Unix(), int64(now.Nanosecond() / 1000), uint32(captured), uint32(len(packet)), 32})
	record = append(wordAligned(record), packet[:captured]...)
	if len(t.store)+7+len(record) > bpfBufferBytes {
		if t.hold != nil {
			t.dropped++
			return
		}
		t.hold, t.store = t.store, nil
	}
	t.store = append(wordAligned(t.store), record...)
}

func (t *tap) Read() (records []byte, dropped uint32, err error) {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	if !t.log.taps[t] {
		return nil, 0, kernel.ENXIO
	}
	t.log.distribute()
	if t.hold == nil {
		t.hold, t.store = t.store, nil
	}
	records, t.hold = bytes.Clone(t.hold), nil
	return records, t.dropped, nil
}

func (t *tap) Close() error {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	delete(t.log.taps, t)
	return nil
}
