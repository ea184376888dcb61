//go:build linux

package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/container"
)

// MemoryGauge leaves out cache, and counts the processes that were killed for the limit.
func (g Group) MemoryGauge(usage hostdriver.Usage) hostdriver.Gauge {
	dir := g.Dir("memory")
	limit, _ := readNumber(filepath.Join(dir, g.memoryFile("max", "limit_in_bytes")))
	kills := readField(filepath.Join(dir, g.memoryFile("events", "oom_control")), "oom_kill")
	return hostdriver.Gauge{Resource: hostdriver.ResourceMemory, Used: usage.Memory, Limit: limit, Hits: kills}
}

// CPUGauge counts the periods in which the group was throttled.
func (g Group) CPUGauge(usedMilliCPU int64) hostdriver.Gauge {
	dir, quotaFile := g.Dir("cpu"), "cpu.cfs_quota_us"
	if g.Unified() {
		quotaFile = "cpu.max"
	}
	text, _ := os.ReadFile(filepath.Join(dir, quotaFile))
	first, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	quota, _ := strconv.ParseInt(first, 10, 64)
	return hostdriver.Gauge{
		Resource: hostdriver.ResourceCPU, Used: usedMilliCPU, Limit: max(quota, 0) * 1000 / cpuPeriodMicros,
		Hits: readField(filepath.Join(dir, "cpu.stat"), "nr_throttled"),
	}
}

// ProcessGauge is that of an installation's group.
func (g Group) ProcessGauge() hostdriver.Gauge {
	return processGauge(g.Dir("pids"))
}

// CommandGauge is that of a sandbox's commands. A refused fork may count only in its own command's group.
func (g Group) CommandGauge() hostdriver.Gauge {
	work := filepath.Join(g.Dir("pids"), container.WorkCgroup)
	gauge := processGauge(work)
	commands, _ := os.ReadDir(work)
	var hits int64
	for _, command := range commands {
		if command.IsDir() {
			hits += readField(filepath.Join(work, command.Name(), "pids.events"), "max")
		}
	}
	gauge.Hits = max(gauge.Hits, hits)
	return gauge
}

func processGauge(dir string) hostdriver.Gauge {
	used, _ := readNumber(filepath.Join(dir, "pids.current"))
	limit, _ := readNumber(filepath.Join(dir, "pids.max"))
	return hostdriver.Gauge{Resource: hostdriver.ResourceProcesses, Used: used, Limit: limit, Hits: readField(filepath.Join(dir, "pids.events"), "max")}
}

// readField returns 0 for what this kernel does not count.
func readField(path, name string) int64 {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, name+" "); found {
			number, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return number
		}
	}
	return 0
}
