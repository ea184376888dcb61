//go:build linux

package host

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// expireIn moves a running sandbox's deadline, which counts from its start, to that far from now.
func expireIn(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, left time.Duration, action v1.TimeoutAction) time.Time {
	t.Helper()
	timeout := time.Since(sandbox.Status.StartedAt.Time).Truncate(time.Second) + time.Second + left
	patch(t, d, sandbox, fmt.Sprintf(`{"lifecycle":{"timeout":%q,"onTimeout":%q}}`, timeout, action))
	return sandbox.Status.StartedAt.Add(timeout)
}

func TestAnExpiredSandboxStaysStoppedUntilItsTimeoutIsRaised(t *testing.T) {
	t.Parallel()
	sandbox := inhabit(t, shared, shared.NewSandbox(t, v1.SandboxSpec{}))
	deadline := expireIn(t, shared, sandbox.Sandbox, time.Second, v1.TimeoutStop)
	contains(t, awaitCondition(t, shared, sandbox.Sandbox, v1.ConditionReady, v1.ReasonExpired), "raise lifecycle.timeout")
	if time.Now().Before(deadline) || !sandbox.Status.Deadline.Time.Equal(deadline) || sandbox.Status.Phase != v1.SandboxStopped {
		t.Errorf("with a deadline of %s, status is already %+v", deadline, sandbox.Status)
	}
	harness.Eventually(t, func() error {
		for kind, instances := range installationOf(t, shared).instances(t) {
			if slices.Contains(instances, sandbox.Status.Instance) != (kind == "disk") {
				return fmt.Errorf("a stopped sandbox should have only its disk: see its %s", kind)
			}
		}
		return nil
	})

	patch(t, shared, sandbox.Sandbox, `{"metadata":{"applied":"again"}}`)
	awaitCondition(t, shared, sandbox.Sandbox, v1.ConditionReady, v1.ReasonExpired)

	patch(t, shared, sandbox.Sandbox, `{"lifecycle":{"timeout":"1h"}}`)
	sandbox.awaitRestart(t, shared, 1)
}

func TestATimeoutDeletesAtItsDeadlineWithoutPolling(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{})
	sandbox := d.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{Timeout: &metav1.Duration{Duration: 4 * time.Second}, OnTimeout: v1.TimeoutDelete}})
	deadline := sandbox.Status.Deadline.Time
	awaitGone(t, d, sandbox)
	if early := time.Until(deadline); early > 0 {
		t.Errorf("it went %s early", early)
	}
	// Start, its own status, deadline, deletion, end of teardown and removal; a stale cache may add one or two.
	if passes := metric(t, d, "controller_runtime_reconcile_total", "controller=sandbox"); passes > 9 {
		t.Errorf("its life took %g passes", passes)
	}
	awaitOnly(t, d)
}

func TestADeadlineThatPassesWhileTheDaemonIsDownFiresAtItsStart(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{})
	sandbox := d.NewSandbox(t, v1.SandboxSpec{})
	deadline := expireIn(t, d, sandbox, time.Second, v1.TimeoutDelete)
	d.Kill9()
	time.Sleep(time.Until(deadline))
	must(t, d.Restart(t.Context()))
	awaitGone(t, d, sandbox)
	awaitOnly(t, d)
}
