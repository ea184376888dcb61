//go:build linux

package host

import (
	"net/http"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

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
	steps := d.StepsOf(t, func() { first = d.NewSandbox(t, v1.SandboxSpec{}) })
	acknowledged := inhabit(t, d, first)
	for _, step := range steps {
		t.Run(step, func(t *testing.T) {
			d.CrashAfter(t, step, func() {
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
			d.CrashAfter(t, step, func() { _ = d.Client.Create(t.Context(), declared) })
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
	for _, step := range d.StepsOf(t, func() { must(t, d.DeleteSandbox(t.Context(), first)) }) {
		t.Run(step, func(t *testing.T) {
			doomed := inhabit(t, d, d.NewSandbox(t, v1.SandboxSpec{}))
			d.CrashAfter(t, step, func() { _ = d.Client.Delete(t.Context(), doomed.Sandbox) })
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
