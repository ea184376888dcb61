//go:build linux

package host

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var stepLine = regexp.MustCompile(`step="([^"]+)"`)

// stepsOf returns the changes to the host that the daemon logs during work, so that a new step is tested too.
func stepsOf(t *testing.T, d *harness.Daemon, work func()) (steps []string) {
	t.Helper()
	before := len(d.Log())
	work()
	for _, match := range stepLine.FindAllStringSubmatch(d.Log()[before:], -1) {
		if !slices.Contains(steps, match[1]) {
			steps = append(steps, match[1])
		}
	}
	if len(steps) < 8 {
		t.Fatalf("only these steps were logged: %q", steps)
	}
	return steps
}

// crashAfter has the daemon kill itself at a step that trigger leads to, and starts it again.
func crashAfter(t *testing.T, d *harness.Daemon, step string, trigger func()) {
	t.Helper()
	d.Kill9()
	d.Options.Env = []string{"COPPICE_TEST_CRASH_AFTER=" + step}
	must(t, d.Restart(t.Context()))
	trigger()
	select {
	case <-d.Exited():
	case <-time.After(time.Minute):
		t.Fatal("the daemon never reached the step")
	}
	d.Options.Env = nil
	must(t, d.Restart(t.Context()))
}

func createAsSDK(t *testing.T, d *harness.Daemon) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, d.URL+"/v2/sandboxes", strings.NewReader(`{"templateID":"base"}`))
	must(t, err)
	request.Header.Set("X-API-Key", d.APIKey)
	request.Header.Set("Content-Type", "application/json")
	response, err := d.HTTP.Do(request)
	if err == nil {
		_ = response.Body.Close()
	}
	return err
}

func TestACrashAfterAnyStepOfCreateLeavesNothingOfAnUnansweredRequest(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	var first *v1.Sandbox
	steps := stepsOf(t, d, func() { first = d.NewSandbox(t, v1.SandboxSpec{}) })
	acknowledged := inhabit(t, d, first)
	for _, step := range steps {
		t.Run(step, func(t *testing.T) {
			crashAfter(t, d, step, func() {
				if createAsSDK(t, d) == nil {
					t.Error("the request was answered")
				}
			})
			acknowledged.requireUntouched(t, d)
			awaitOnlyObject(t, d, first)
			awaitOnly(t, d, first)
		})
	}
}

func awaitOnlyObject(t *testing.T, d *harness.Daemon, kept *v1.Sandbox) {
	t.Helper()
	var list v1.SandboxList
	must(t, d.Client.List(t.Context(), &list))
	for _, sandbox := range list.Items {
		if sandbox.UID != kept.UID {
			awaitGone(t, d, &sandbox)
		}
	}
}

func TestADeclaredSandboxStartsOnceAfterACrash(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{})
	// On either side of the claim.
	for _, step := range []string{"attach network", "write claim"} {
		t.Run(step, func(t *testing.T) {
			declared := &v1.Sandbox{ObjectMeta: named("declared"), Spec: v1.SandboxSpec{Env: map[string]string{"OWN": "value"}}}
			// The crash may come before the reply, and never before the write.
			crashAfter(t, d, step, func() { _ = d.Client.Create(t.Context(), declared) })
			must(t, d.WaitReady(t.Context(), declared))
			prints(t, d, declared, "echo $OWN", "value")
			if declared.Status.Restarts != 0 {
				t.Errorf("it restarted %d times", declared.Status.Restarts)
			}
			awaitOnly(t, d, declared)
			must(t, d.DeleteSandbox(t.Context(), declared))
		})
	}
}

func TestACrashAfterAnyStepOfDeleteLeavesNothingOfTheDeleted(t *testing.T) {
	t.Parallel()
	d := withoutPool(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	bystander := inhabit(t, d, d.NewSandbox(t, v1.SandboxSpec{}))
	first := d.NewSandbox(t, v1.SandboxSpec{})
	for _, step := range stepsOf(t, d, func() { must(t, d.DeleteSandbox(t.Context(), first)) }) {
		t.Run(step, func(t *testing.T) {
			doomed := inhabit(t, d, d.NewSandbox(t, v1.SandboxSpec{}))
			crashAfter(t, d, step, func() { _ = d.Client.Delete(t.Context(), doomed.Sandbox) })
			awaitGone(t, d, doomed.Sandbox)
			bystander.requireUntouched(t, d)
			awaitOnly(t, d, bystander.Sandbox)
		})
	}
}

func TestACrashLeavesNoWarmInstanceBehind(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{})
	setWarm(t, d, "base", 3)
	handedOut := inhabit(t, d, d.NewSandbox(t, v1.SandboxSpec{}))
	d.Kill9()
	must(t, d.Restart(t.Context()))
	handedOut.requireUntouched(t, d)
	setWarm(t, d, "base", 0)
	awaitOnly(t, d, handedOut.Sandbox)
}
