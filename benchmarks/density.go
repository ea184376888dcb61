//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/procfs"

	"coppice.dev/coppice/hostdriver/linux/cgroup"
	"coppice.dev/coppice/test/harness"
)

const (
	idleSandboxes = 200
	// settling outlasts the gateway's idle connections to agents.
	settling = 20 * time.Second
	restSpan = time.Minute
)

func measureDensity(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	if err := setPool(ctx, d, 0); err != nil {
		return nil, err
	}
	time.Sleep(settling)
	empty, err := readMemory()
	if err != nil {
		return nil, err
	}
	if _, err := drive(ctx, d, "density.ts", idleSandboxes); err != nil {
		return nil, err
	}
	time.Sleep(settling)
	full, memoryErr := readMemory()
	before, beforeErr := readActivity(ctx, d)
	time.Sleep(restSpan)
	after, afterErr := readActivity(ctx, d)
	if err := errors.Join(memoryErr, beforeErr, afterErr); err != nil {
		return nil, err
	}
	each := func(before, after float64) float64 { return (after - before) / idleSandboxes / mebibyte }
	return []figure{
		measured("memory for each of 200 idle sandboxes", each(empty.total, full.total), "MiB").atMost(4),
		measured("of that, in the agent and the daemon", each(empty.processes, full.processes), "MiB"),
		measured("store writes in a minute at rest", after.writes-before.writes, "writes").atMost(0),
		measured("processor time at rest", 100*(after.cpu-before.cpu).Seconds()/after.at.Sub(before.at).Seconds(), "% of a core").atMost(2),
	}, nil
}

type memory struct{ total, processes float64 }

// readMemory counts all of the machine's that is neither free nor cached files, so that none of the kernel's is missed.
func readMemory() (memory, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return memory{}, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return memory{}, err
	}
	used := *info.MemTotalBytes - *info.MemFreeBytes - *info.ActiveFileBytes - *info.InactiveFileBytes
	return memory{total: float64(used), processes: float64(*info.AnonPagesBytes)}, nil
}

type activity struct {
	at     time.Time
	cpu    time.Duration
	writes float64
}

// readActivity reads the cgroup that holds the daemon, every sandbox and this program.
func readActivity(ctx context.Context, d *harness.Daemon) (activity, error) {
	metrics, err := d.Metrics(ctx)
	if err != nil {
		return activity{}, err
	}
	own, err := cgroup.Own()
	if err != nil {
		return activity{}, err
	}
	usage, err := own.Usage()
	return activity{at: time.Now(), cpu: usage.CPU, writes: metrics.Sum("coppice_store_revision")}, err
}
