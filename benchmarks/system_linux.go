package main

import (
	"runtime"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver/linux/cgroup"
)

const (
	resultsFolder = "benchmarks/results"
	rigPatience   = 15 * time.Minute
)

var rigs = map[string]rig{"create": measureCreate, "density": measureDensity, "transfer": measureTransfer}

// references is empty, since the peers here are all measured.
var references map[string]string

type machine struct {
	Processor string `json:"processor"`
	Cores     int    `json:"cores"`
	Kernel    string `json:"kernel"`
	CgroupV2  bool   `json:"cgroupV2"`
}

func thisMachine() (machine, error) {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return machine{}, err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return machine{}, err
	}
	processors, err := proc.CPUInfo()
	if err != nil {
		return machine{}, err
	}
	own, err := cgroup.Own()
	return machine{processors[0].ModelName, runtime.NumCPU(), unix.ByteSliceToString(system.Release[:]), own.Unified()}, err
}
