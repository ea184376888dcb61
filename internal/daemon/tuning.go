package daemon

import (
	"os"
	"runtime"
)

// minProcs is above a small host's cores. Forking a sandbox holds one of Go's
// processors for milliseconds, and requests must not queue behind that.
const minProcs = 4

// profileVariable names an address at which Go's profiler is served, without a key, for those who tune.
const profileVariable = "COPPICE_TEST_PPROF_LISTEN"

func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < minProcs {
		runtime.GOMAXPROCS(minProcs)
	}
}
