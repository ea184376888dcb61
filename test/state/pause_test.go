package state

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const (
	startTicker = `(sh -c 'echo $$ >ticker; while :; do echo >>ticks; sleep 0.01; done' >/dev/null 2>&1 &); until [ -s ticks ]; do sleep 0.01; done`
	tickerTicks = `kill -0 $(cat ticker) && n=$(wc -l <ticks) && until [ $(wc -l <ticks) != $n ]; do sleep 0.01; done && echo ticking`
)

func lasting(duration time.Duration) *metav1.Duration { return &metav1.Duration{Duration: duration} }

func declarePause(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox) {
	t.Helper()
	d.Patch(t, sandbox, `{"paused":true}`)
	d.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
}

func declareResume(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox) {
	t.Helper()
	d.Patch(t, sandbox, `{"paused":false}`)
	d.AwaitReady(t, sandbox)
}

func awaitPauseBy(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, reason v1.PauseReason) {
	t.Helper()
	d.Await(t, sandbox, "is paused: "+string(reason), func() bool { return sandbox.Status.Pause != nil && sandbox.Status.Pause.Reason == reason })
}

func TestADeclaredPauseStopsProcessesAndKeepsThemForAnyNumberOfRounds(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{AutoResume: true}})
	shared.MustShell(t, sandbox, startTicker)
	for range 10 {
		declarePause(t, shared, sandbox)
		if status := sandbox.Status; status.Phase != v1.SandboxPaused || !status.Pause.Memory || len(status.Conditions) != 1 {
			t.Fatalf("the status is %+v", status)
		}
		declareResume(t, shared, sandbox)
	}
	prints(t, shared, sandbox, tickerTicks, "ticking")

	declarePause(t, shared, sandbox)
	if _, err := shared.Shell(t.Context(), sandbox, "true"); err == nil {
		t.Error("traffic overrode a declared pause")
	}
	first := takeSnapshot(t, shared, sandbox)
	time.Sleep(200 * time.Millisecond)
	second := takeSnapshot(t, shared, sandbox)
	prints(t, shared, forkOf(t, shared, second), "wc -l <ticks", strings.TrimSpace(shared.MustShell(t, forkOf(t, shared, first), "wc -l <ticks")))
	if sandbox.Status.Restarts != 0 {
		t.Errorf("it restarted %d times", sandbox.Status.Restarts)
	}
}

func TestAPausedSandboxNeverExpiresAndKeepsTheTimeThatItHadLeft(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{Paused: true, Lifecycle: v1.Lifecycle{Timeout: lasting(timeout), OnTimeout: v1.TimeoutDelete}}}
	shared.Create(t, sandbox)
	shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
	version := sandbox.ResourceVersion
	time.Sleep(timeout + 200*time.Millisecond)
	harness.Must(t, shared.Reread(t.Context(), sandbox))
	if status := sandbox.Status; sandbox.ResourceVersion != version || status.Deadline != nil || status.Pause.TimeLeft.Duration != timeout {
		t.Fatalf("at rest, the status became %+v", status)
	}
	shared.Patch(t, sandbox, `{"lifecycle":{"timeout":"1h"},"env":{"LATER":"set"},"resources":{"memory":"100Mi"}}`)
	resumed := time.Now()
	declareResume(t, shared, sandbox)
	if sandbox.Status.Deadline.Time.Before(resumed.Add(time.Hour)) || sandbox.Status.Resources.Memory.String() != "100Mi" {
		t.Errorf("the status is %+v", sandbox.Status)
	}
	prints(t, shared, sandbox, "echo $LATER", "set")
}

func TestATimeoutPausesWithoutTouchingTheSpecAndTrafficResumes(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{OnTimeout: v1.TimeoutPause, AutoResume: true}})
	shared.MustShell(t, sandbox, startTicker)
	shared.Patch(t, sandbox, `{"lifecycle":{"timeout":"1ms"}}`)
	generation := sandbox.Generation
	awaitPauseBy(t, shared, sandbox, v1.PausedByTimeout)
	if sandbox.Generation != generation {
		t.Errorf("the spec became %+v", sandbox.Spec)
	}
	// More time alone does not end it.
	shared.Patch(t, sandbox, `{"lifecycle":{"timeout":"1h"}}`)
	says(t, shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused), "timeout", "coppice resume")
	prints(t, shared, sandbox, tickerTicks, "ticking")
}

func TestOnlyASandboxWithoutRequestsOrWorkIsIdle(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{IdleTimeout: lasting(time.Second), AutoResume: true}})
	// Were it paused in the middle, the command would never end.
	prints(t, shared, sandbox, "sleep 2.5; echo done", "done")
	awaitPauseBy(t, shared, sandbox, v1.PausedByIdleness)
	shared.Patch(t, sandbox, fmt.Sprintf(`{"resumes":%d,"lifecycle":{"idleTimeout":null}}`, sandbox.Status.Resumes+1))
	shared.AwaitReady(t, sandbox)
}

func TestAPauseWithoutMemoryKeepsOnlyTheDisk(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Env: map[string]string{"OWN": "kept"}})
	for round := range int32(2) {
		shared.MustShell(t, sandbox, "rm -f ticks; "+startTicker)
		shared.Patch(t, sandbox, `{"paused":true,"pause":{"memory":false}}`)
		shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
		if sandbox.Status.Pause.Memory || len(sandbox.Status.Addresses) > 0 {
			t.Errorf("the status is %+v", sandbox.Status)
		}
		declareResume(t, shared, sandbox)
		prints(t, shared, sandbox, `echo $OWN; test -s ticks && echo file; pgrep -f 'echo >>tick[s]' || echo none`, "kept\nfile\nnone")
		if sandbox.Status.Restarts != round+1 || sandbox.Spec.Pause != nil {
			t.Errorf("it has %d restarts and the options %v", sandbox.Status.Restarts, sandbox.Spec.Pause)
		}
	}
}

func TestRetentionDeletesOnlyWhatStaysPaused(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{PausedRetention: lasting(200 * time.Millisecond)}})
	prints(t, shared, sandbox, "sleep 0.5; echo here", "here")
	shared.Patch(t, sandbox, `{"paused":true}`)
	shared.AwaitGone(t, sandbox)
}

func TestPausesSnapshotsAndLineageOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{})
	source := d.NewSandbox(t, v1.SandboxSpec{})
	d.MustShell(t, source, startTicker)
	snapshot := takeSnapshot(t, d, source)
	fork := forkOf(t, d, snapshot)
	declarePause(t, d, source)
	forgotten := d.NewSandbox(t, v1.SandboxSpec{})
	declarePause(t, d, forgotten)
	d.Patch(t, source, `{"lifecycle":{"pausedRetention":"1h"}}`)

	d.Kill9()
	d.Flags = []string{"--paused-retention", "1ms"}
	harness.Must(t, d.Restart(t.Context()))
	d.AwaitGone(t, forgotten)
	declareResume(t, d, source)
	prints(t, d, source, tickerTicks, "ticking")
	prints(t, d, forkOf(t, d, snapshot), "test -s ticks && echo file", "file")
	d.Patch(t, fork, `{"env":{"A":"b"}}`)
	d.AwaitReady(t, fork)
	if lineage := fork.Status.Lineage; len(lineage) != 1 || lineage[0].SandboxID != source.Status.SandboxID {
		t.Errorf("the lineage is %+v", lineage)
	}
}

func TestAResumeThatAFullHostRefusesLeavesTheSandboxPaused(t *testing.T) {
	t.Parallel()
	// Under hack/isolate this admits less than 128 MiB.
	d := harness.New(t, harness.Options{Flags: []string{"--memory-overcommit", "0.01"}})
	spec := v1.SandboxSpec{
		Resources: v1.Resources{Memory: new(resource.MustParse("64Mi"))},
		Lifecycle: v1.Lifecycle{PauseMemory: new(false), AutoResume: true},
	}
	sandbox := d.NewSandbox(t, spec)
	d.MustShell(t, sandbox, "echo kept >file")
	d.MustCall(t, "POST", "/sandboxes/"+sandbox.Status.SandboxID+"/pause", "{}", http.StatusNoContent)
	other, route := d.NewSandbox(t, spec), "/sandboxes/"+sandbox.Status.SandboxID+"/connect"
	_, err := d.Shell(t.Context(), sandbox, "true")
	says(t, fmt.Sprint(err), "aborted", "--memory-overcommit")
	says(t, d.MustCall(t, "POST", route, "{}", http.StatusServiceUnavailable), "--memory-overcommit")
	harness.Must(t, d.Reread(t.Context(), sandbox))
	if !sandbox.ShouldBePaused() {
		t.Fatal("it will resume by itself, and its timeout will run")
	}
	d.Delete(t, other)
	d.MustCall(t, "POST", route, "{}", http.StatusCreated)
	prints(t, d, sandbox, "cat file", "kept")
}
