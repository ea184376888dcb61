//go:build linux

package linux

import (
	"context"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/lease"
	"coppice.dev/coppice/hostdriver/linux/network"
)

// cpuSample spans two periods of the processor's limit.
const cpuSample = 200 * time.Millisecond

// Diagnose reads an installation's state from the kernel. It needs no daemon, and changes nothing.
func Diagnose(_ context.Context, config hostdriver.Config, q hostdriver.Question) (*hostdriver.Diagnosis, error) {
	leases, err := lease.Open(lease.HostDir, config.Installation)
	if err != nil {
		return nil, err
	}
	r, err := openRuntime(config)
	if err != nil {
		return nil, err
	}
	links, err := network.Open(config, leases)
	if err != nil {
		return nil, err
	}
	defer func() { _ = links.Close() }()
	d := hostdriver.NewDiagnosis(leases)
	d.Note("namespaces", r.checkNamespaces(), "run this through `nsenter --all --target PID`, with the daemon's PID")
	links.Diagnose(d, q)
	r.diagnose(d, d.Asked(q))
	return d, nil
}

func (r *runtime) diagnose(d *hostdriver.Diagnosis, instances []hostdriver.InstanceState) {
	if len(r.past) > 0 {
		all := r.past[len(r.past)-1].Cgroup
		if usage, err := all.Usage(); err == nil && all.ProcessGauge().Limit > 0 {
			d.Gauges = append(d.Gauges, all.MemoryGauge(usage), all.ProcessGauge())
		}
	}
	type sample struct {
		cpu time.Duration
		at  time.Time
	}
	first := make([]sample, len(instances))
	for i, instance := range instances {
		// An instance that cannot be read now is not read below either.
		usage, _ := r.locate(instance.ID).Usage()
		first[i] = sample{usage.CPU, time.Now()}
	}
	if len(instances) > 0 {
		time.Sleep(cpuSample)
	}
	for i := range instances {
		instance, group := &instances[i], r.locate(instances[i].ID)
		usage, err := group.Usage()
		if instance.Running = group.Populated(); instance.Running && err == nil {
			milliCPU := int64(1000 * max(usage.CPU-first[i].cpu, 0) / time.Since(first[i].at))
			instance.Gauges = []hostdriver.Gauge{group.MemoryGauge(usage), group.CPUGauge(milliCPU), group.CommandGauge()}
		}
	}
}
