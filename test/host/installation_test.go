//go:build linux

package host

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// suspend stops the daemon's process until resume is called or the test ends.
func suspend(t *testing.T, d *harness.Daemon) (resume func()) {
	t.Helper()
	must(t, syscall.Kill(d.PID(), syscall.SIGSTOP))
	resume = func() { _ = syscall.Kill(d.PID(), syscall.SIGCONT) }
	t.Cleanup(resume)
	return resume
}

func TestTheDriverPassesTheConformanceSuite(t *testing.T) {
	t.Parallel()
	out := shared.Coppice(t.Context(), "doctor", "--self-test", "--data-dir", shared.Dir).Must(t)
	contains(t, out, "The self-test passed all")
	if left, _ := filepath.Glob(filepath.Join(shared.Dir, "host", "self-test-*")); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestPurgeRemovesAllOfOneInstallationAndNothingOfAnother(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{})
	ours, theirs := d.NewSandbox(t, v1.SandboxSpec{}), inhabit(t, shared, shared.NewSandbox(t, v1.SandboxSpec{}))
	if ours.Status.Addresses[0] == theirs.Status.Addresses[0] {
		t.Errorf("both have %s", ours.Status.Addresses[0])
	}
	const firstHostID = "awk '{print $2}' /proc/self/uid_map"
	if first := d.MustShell(t, ours, firstHostID); first == shared.MustShell(t, theirs.Sandbox, firstHostID) {
		t.Errorf("both have the ids from %s", first)
	}

	here := installationOf(t, d)
	if result, _ := d.Coppice(t.Context(), "purge", "--data-dir", d.Dir, "--yes").Result(); result.ExitCode == 0 {
		t.Fatal("it purged beside a running daemon")
	}
	d.Kill9()
	d.Coppice(t.Context(), "purge", "--data-dir", d.Dir, "--yes").Must(t)
	for kind, instances := range here.instances(t) {
		if len(instances) > 0 {
			t.Errorf("%v still have a %s", instances, kind)
		}
	}
	if left := append(here.cgroups(t), here.mounts(t)...); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
	if strings.Contains(harness.Command(t.Context(), "nft", "list", "tables").Must(t), here.id) {
		t.Error("its rules are left")
	}
	if files, _ := os.ReadDir(d.Dir); len(files) > 0 {
		t.Errorf("%v are left", files)
	}
	theirs.requireUntouched(t, shared)
	shared.MustShell(t, theirs.Sandbox, reachResolver)
}

func TestNothingIsWrittenOrReconciledAtRest(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{})
	sandbox := d.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{Timeout: &metav1.Duration{Duration: time.Hour}}})
	stalled := &v1.Sandbox{ObjectMeta: named("stalled"), Spec: v1.SandboxSpec{Template: "missing"}}
	must(t, d.Client.Create(t.Context(), stalled))
	awaitEvent(t, d, stalled, v1.ReasonTemplateNotFound, "missing")
	setWarm(t, d, "base", 2)
	// The pool reports its size a second after a change.
	time.Sleep(3 * time.Second)

	writes, passes := metric(t, d, "coppice_store_revision"), metric(t, d, "controller_runtime_reconcile_total")
	d.MustShell(t, sandbox, "echo commands are no writes")
	// This outlasts the host's longest round of checks but the sweep.
	time.Sleep(16 * time.Second)
	if more := metric(t, d, "coppice_store_revision") - writes; more != 0 {
		t.Errorf("there were %g writes", more)
	}
	if more := metric(t, d, "controller_runtime_reconcile_total") - passes; more != 0 {
		t.Errorf("there were %g passes", more)
	}
}

func TestACreateIsTwoWritesAndShowsInTheMetrics(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{})
	writes := metric(t, d, "coppice_store_revision")
	d.NewSandbox(t, v1.SandboxSpec{})
	if more := metric(t, d, "coppice_store_revision") - writes; more != 2 {
		t.Errorf("a create took %g writes, not the object and its status", more)
	}
	for series, want := range map[string]float64{
		"coppice_pool_hits_total":                                      0,
		"coppice_pool_misses_total":                                    1,
		"coppice_sandbox_create_duration_seconds_count start=cold":     1,
		"coppice_host_memory_committed_bytes":                          512 << 20,
		"controller_runtime_reconcile_errors_total controller=sandbox": 0,
	} {
		words := strings.Fields(series)
		if got := metric(t, d, words[0], words[1:]...); got != want {
			t.Errorf("%s is %g, not %g", series, got, want)
		}
	}
	for _, controller := range []string{"controller=sandbox", "controller=template"} {
		metric(t, d, "workqueue_depth", controller)
		if metric(t, d, "controller_runtime_reconcile_time_seconds_count", controller) == 0 {
			t.Errorf("no pass of %s was timed", controller)
		}
	}
}
