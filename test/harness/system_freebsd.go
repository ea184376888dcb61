package harness

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// isolation is the value that hack/isolate-freebsd gives COPPICE_ISOLATED.
	isolation = "installations"
	// memoryInterval spaces the samples that stand in for a peak, which the kernel cannot reset.
	memoryInterval = 50 * time.Millisecond
)

func checkListen(listen string) error {
	if address, err := netip.ParseAddrPort(listen); err != nil || !address.Addr().IsLoopback() {
		return fmt.Errorf("on FreeBSD tests share the host's network, so a daemon listens only on loopback, and not on %s", listen)
	}
	return nil
}

// daemonAttributes ends the daemon with its test, so that hack/isolate can purge what it leaves.
func daemonAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// Process is one line of ps(1).
type Process struct {
	PID      int
	Resident int64
	// CPU includes the children that it has waited for.
	CPU time.Duration
	// Jail is a name, or "-" on the host.
	Jail string
}

// Processes runs ps with flags that choose the processes, such as -ax.
func Processes(ctx context.Context, choice ...string) ([]Process, error) {
	ps := Command(ctx, "/bin/ps", append([]string{"-wwS", "-o", "pid=", "-o", "rss=", "-o", "time=", "-o", "jail="}, choice...)...)
	ps.Env = []string{"LC_ALL=C"}
	out, err := ps.Text()
	if err != nil {
		return nil, err
	}
	var processes []Process
	for line := range strings.Lines(out) {
		var p Process
		var minutes, seconds float64
		if _, err := fmt.Sscan(strings.Replace(line, ":", " ", 1), &p.PID, &p.Resident, &minutes, &seconds, &p.Jail); err != nil {
			return nil, fmt.Errorf("ps printed %q: %w", line, err)
		}
		p.Resident <<= 10
		p.CPU = time.Duration((60*minutes + seconds) * float64(time.Second))
		processes = append(processes, p)
	}
	return processes, nil
}

// Runs reports whether any process of this machine is in the instance's jail.
func Runs(t testing.TB, instance string) bool {
	t.Helper()
	processes, err := Processes(t.Context(), "-ax")
	if err != nil {
		t.Fatal(err)
	}
	return slices.ContainsFunc(processes, func(p Process) bool { return strings.HasSuffix(p.Jail, "_"+instance) })
}

// WatchMemory returns the daemon's resident bytes before work, and their highest sample during it.
func (d *Daemon) WatchMemory(ctx context.Context, work func()) (before, peak int64, err error) {
	sample := func() {
		if err != nil {
			return
		}
		var found []Process
		found, err = Processes(ctx, "-p", strconv.Itoa(d.PID()))
		for _, p := range found {
			peak = max(peak, p.Resident)
		}
	}
	sample()
	before = peak
	working, finish := context.WithCancel(ctx)
	defer finish()
	sampled := make(chan struct{})
	go func() {
		defer close(sampled)
		for working.Err() == nil {
			time.Sleep(memoryInterval)
			sample()
		}
	}()
	work()
	finish()
	<-sampled
	return before, peak, err
}
