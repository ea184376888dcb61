package reconcilers

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/hostapi"
)

func TestAFirewallThatCountsFromZeroAgainLosesAndRepeatsNothing(t *testing.T) {
	var seen firewallReading
	start, flow := time.Now(), hostdriver.Flow{Protocol: "udp", To: netip.MustParseAddrPort("192.0.2.1:9")}
	for _, step := range []struct {
		packets, want uint64
		at            time.Duration
	}{{3, 3, 0}, {3, 0, 4 * time.Millisecond}, {5, 2, 8 * time.Millisecond}, {1, 1, time.Minute}, {1, 0, time.Minute}} {
		packets, fresh := seen.advance(hostdriver.Denials{Packets: step.packets, Recent: []hostdriver.Refusal{{Flow: flow, Packets: step.packets, Last: start.Add(step.at)}}})
		var listed uint64
		for _, refusal := range fresh {
			listed += refusal.Packets
		}
		if packets != step.want || listed != step.want {
			t.Errorf("%+v: counted %d and listed %d", step, packets, listed)
		}
	}
}

func TestAnHoursFloodOfHostileNamesIsCountedAndLeavesLittleTameText(t *testing.T) {
	var record denialRecord
	const flood = 3600
	start := time.Now()
	for i := range flood {
		record.addRequest(hostapi.Attempt{Name: fmt.Sprint(i, "\x1b[2J\n\u202e", strings.Repeat("a", 4096))}, start.Add(time.Duration(i)*time.Second))
	}
	report, lines := record.report(), record.lines()
	if report.Requests != flood || len(report.Recent) != maxRecentDenials || len(lines) != maxDenialLines {
		t.Fatalf("%d counted, %d listed, %d logged", report.Requests, len(report.Recent), len(lines))
	}
	if name := report.Recent[0].Name; !strings.HasPrefix(name, `3599\x1b[2J\x0a\xe2\x80\xaea`) || len(name) > 2*maxDenialText {
		t.Errorf("the newest name is %q", name)
	}
	if unlogged := lines[len(lines)-1].Fields["unlogged"]; unlogged != "4" {
		t.Errorf("at one a second, a line stands for %q more", unlogged)
	}
}
