package network

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

// loggedRecord has a bpf_hdr, a pfloghdr for rule 9 of an anchor, and a TCP packet from 10.78.0.2 to 198.51.100.7:443.
var loggedRecord, _ = hex.DecodeString(strings.Join([]string{
	"00f1536500000000", "0500000000000000", "60000000", "84000000", "1c00", "0000",
	"45020100", hex.EncodeToString([]byte("cpabcdeopenopen\x00abcdefgh-openop\x00")), "00000000", "00000009", strings.Repeat("ff", 16), "01000000", strings.Repeat("00", 8),
	"4500003c00004000" + "40060000" + "0a4e0002" + "c6336407", "0fa001bb",
}, ""))

func TestTheLogIsReadAsTheKernelWritesIt(t *testing.T) {
	var got []string
	for packet := range loggedPackets(slices.Concat(loggedRecord, make([]byte, 4), loggedRecord)) {
		got = append(got, fmt.Sprint(packet.link, " ", packet.rule, " ", packet.Flow, " ", packet.Last.UnixMicro()))
	}
	if want := "cpabcdeopenopen 9 { tcp 10.78.0.2:0 198.51.100.7:443} 1700000000000005"; !slices.Equal(got, []string{want, want}) {
		t.Errorf("got %q", got)
	}
}

func TestNoLoggedPacketUpsetsItsReader(t *testing.T) {
	random, read := rand.New(rand.NewPCG(1, 2)), 0
	for range 20000 {
		record := slices.Clone(loggedRecord)
		for range 4 {
			record[random.IntN(len(record))] = byte(random.IntN(256))
		}
		for packet := range loggedPackets(record[:len(record)-random.IntN(2)*random.IntN(len(record))]) {
			if read++; !packet.From.IsValid() || !packet.To.IsValid() {
				t.Fatalf("%x gave %+v", record, packet)
			}
		}
	}
	if read == 0 {
		t.Error("no record was read")
	}
}

func TestTheSampleOfRefusalsIsBoundedAndKeepsTheNewest(t *testing.T) {
	var recent []hostdriver.Refusal
	for port := range uint16(1000) {
		for _, to := range []uint16{port + 2, 1} {
			recent = remember(recent, hostdriver.Refusal{Flow: hostdriver.Flow{To: netip.AddrPortFrom(loopback, to)}, Packets: 1})
		}
	}
	if last := recent[len(recent)-2:]; len(recent) != mostRefusals || last[0].To.Port() != 1001 || last[1].Packets != 1000 {
		t.Errorf("%d are kept, the last of which are %+v", len(recent), last)
	}
}
