package main

import (
	"errors"
	"runtime"
	"time"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

const (
	resultsFolder = "benchmarks/results/freebsd"
	// rigPatience allows for thousands of clones, each of which waits for the pool twice.
	rigPatience = 90 * time.Minute
)

var host kernel.Native

var rigs = map[string]rig{"anchors": measureAnchors, "create": measureCreate, "density": measureDensity, "transfer": measureTransfer}

// references are others' figures. They are printed beneath ours, and never stored or judged.
var references = map[string]string{
	"empty pool: coppice, median": "122 ms for a jail",
	memoryOfEach:                  "2 MB for a jail",
	anchorLoad:                    "1.5 ms",
}

type machine struct {
	Processor string `json:"processor"`
	Cores     int    `json:"cores"`
	Kernel    string `json:"kernel"`
}

func thisMachine() (machine, error) {
	model, modelErr := host.Sysctl("hw.model")
	release, err := host.Sysctl("kern.osrelease")
	return machine{kernel.GoString(model), runtime.NumCPU(), kernel.GoString(release)}, errors.Join(modelErr, err)
}
