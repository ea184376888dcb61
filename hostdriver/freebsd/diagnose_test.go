package freebsd

import (
	"fmt"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func TestEachResourceIsGaugedByTheLimitNearestToBeingReached(t *testing.T) {
	// The forms are those of rctl_rule_to_sbuf and rctl_racct_to_sbuf in sys/kern/kern_rctl.c.
	limits := parseLimits([]string{
		"jail:a:memoryuse:deny=1250", "jail:a:memoryuse:sigkill=1000", "jail:a:pcpu:deny=150", "jail:a:maxproc:deny=24", "jail:a:nthr:deny=272",
		"loginclass:a_0:maxproc:deny=12", "jail:b:memoryuse:sigkill=1", "jail:a:maxproc:deny=1/process",
	})
	gauges := addGauges(nil, []string{"cputime=9", "memoryuse=900", "maxproc=14", "nthr=30", "pcpu=75"}, limits["jail:a"])
	gauges = addGauges(gauges, []string{"memoryuse=800", "maxproc=12"}, limits["loginclass:a_0"])
	want := []hostdriver.Gauge{
		{Resource: hostdriver.ResourceMemory, Used: 900, Limit: 1000},
		{Resource: hostdriver.ResourceProcesses, Used: 12, Limit: 12},
		{Resource: hostdriver.ResourceCPU, Used: 750, Limit: 1500},
	}
	if fmt.Sprint(gauges) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", gauges, want)
	}
}
