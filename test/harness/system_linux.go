package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// isolation is the value that hack/isolate gives COPPICE_ISOLATED.
const isolation = "1"

// checkListen allows any address, since the network namespace is the test's own.
func checkListen(string) error { return nil }

// daemonAttributes needs none, since the daemon ends with the PID namespace.
func daemonAttributes() *syscall.SysProcAttr { return nil }

// Runs reports whether any process of this machine is in the instance's cgroup.
func Runs(_ testing.TB, instance string) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range paths {
		if groups, _ := os.ReadFile(path); strings.Contains(string(groups), "/"+instance) {
			return true
		}
	}
	return false
}

// WatchMemory returns the daemon's resident bytes before work, and their peak during it.
func (d *Daemon) WatchMemory(_ context.Context, work func()) (before, peak int64, err error) {
	daemon, err := procfs.NewProc(d.PID())
	if err != nil {
		return 0, 0, err
	}
	const resetPeak = "5"
	resetErr := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", d.PID()), []byte(resetPeak), 0)
	first, firstErr := daemon.NewStatus()
	work()
	last, lastErr := daemon.NewStatus()
	return int64(first.VmRSS), int64(last.VmHWM), errors.Join(resetErr, firstErr, lastErr)
}
