package freebsd

import (
	"slices"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func TestEachResourceIsGaugedByTheLimitNearestToBeingReached(t *testing.T) {
	const name = "coppice_abcdefgh_openopen"
	rules := limitRules(name, hostdriver.Limits{MilliCPU: 1500, Memory: 1000, Processes: 16})
	limits := parseLimits(append(rules, "jail:other:memoryuse:sigkill=1", "jail:"+name+":maxproc:deny=1/process"))
	subjects := subjectsOf(name)
	gauges := addGauges(nil, []string{"cputime=9", "memoryuse=900", "maxproc=14", "nthr=30", "pcpu=75"}, limits[subjects[0]])
	gauges = addGauges(gauges, []string{"memoryuse=800", "maxproc=12", "nthr=12"}, limits[subjects[1]])
	want := []hostdriver.Gauge{
		{Resource: hostdriver.ResourceMemory, Used: 900, Limit: 1000},
		{Resource: hostdriver.ResourceProcesses, Used: 12, Limit: 12},
		{Resource: hostdriver.ResourceCPU, Used: 750, Limit: 1500},
	}
	if !slices.Equal(gauges, want) {
		t.Errorf("got %v, want %v", gauges, want)
	}
}
