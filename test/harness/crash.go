package harness

import (
	"regexp"
	"slices"
	"testing"
	"time"
)

var stepLine = regexp.MustCompile(`step="([^"]+)"`)

// StepsOf returns the changes to the host that the daemon logs during work, so that a new step
// is tested too. The daemon needs --log-level debug.
func (d *Daemon) StepsOf(t testing.TB, work func()) (steps []string) {
	t.Helper()
	before := len(d.Log())
	work()
	for _, match := range stepLine.FindAllStringSubmatch(d.Log()[before:], -1) {
		if !slices.Contains(steps, match[1]) {
			steps = append(steps, match[1])
		}
	}
	if len(steps) == 0 {
		t.Fatal("no step was logged")
	}
	return steps
}

// CrashAfter has the daemon kill itself at a step that trigger leads to, and starts it again.
func (d *Daemon) CrashAfter(t testing.TB, step string, trigger func()) {
	t.Helper()
	d.Kill9()
	env := d.Options.Env
	d.Options.Env = append(slices.Clone(env), "COPPICE_TEST_CRASH_AFTER="+step)
	Must(t, d.Restart(t.Context()))
	trigger()
	select {
	case <-d.Exited():
	case <-time.After(time.Minute):
		t.Fatalf("the daemon never reached the step %q", step)
	}
	d.Options.Env = env
	Must(t, d.Restart(t.Context()))
}
