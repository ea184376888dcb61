package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// scheduleOfWitnesses has runs that print their id once for each time that their command was started.
func scheduleOfWitnesses(runs int64) *v1.Schedule {
	return &v1.Schedule{Spec: v1.ScheduleSpec{
		Every: &metav1.Duration{Duration: time.Second}, MaxRuns: runs,
		Sandbox: v1.SandboxSpec{Command: []string{"sh", "-c", "echo $E2B_SANDBOX_ID >> starts; sleep 0.2; cat starts"}},
	}}
}

// scheduleRanEachOnce takes the length that the daemon's log had before the schedule was created.
func scheduleRanEachOnce(t *testing.T, d *harness.Daemon, schedule *v1.Schedule, logged int) {
	t.Helper()
	d.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonCompleted)
	status, want := schedule.Status, schedule.Spec.MaxRuns
	if status.RunCount != want || status.FailureCount != 0 || len(status.History) != int(want) {
		t.Fatalf("got %+v", status)
	}
	for i, run := range status.History {
		if run.Output != run.SandboxID+"\n" || i > 0 && !run.ScheduledAt.Before(&status.History[i-1].ScheduledAt) {
			t.Errorf("run %d is wrong in %+v", run.Number, status.History)
		}
		d.AwaitGone(t, &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: run.Sandbox}})
	}
	var left v1.SandboxList
	harness.Must(t, d.Client.List(t.Context(), &left, client.HasLabels{v1.ScheduleLabel}))
	if created := strings.Count(d.Log()[logged:], `step="create run"`); created > int(want) || len(left.Items) > 0 {
		t.Errorf("%d sandboxes were created for %d runs, and %d are left", created, want, len(left.Items))
	}
	d.Delete(t, schedule)
}

func TestCrashAfterAnyStepOfARunNeitherDoublesNorLosesIt(t *testing.T) {
	d := harness.New(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	steps := d.StepsOf(t, func() {
		schedule := scheduleOfWitnesses(1)
		d.Create(t, schedule)
		scheduleRanEachOnce(t, d, schedule, 0)
	})
	// The steps of any sandbox's create and delete have tests of their own.
	steps = slices.DeleteFunc(steps, func(step string) bool {
		return !slices.Contains([]string{"run", "command", "result"}, step[strings.LastIndex(step, " ")+1:])
	})
	if !slices.Contains(steps, "create run") || !slices.Contains(steps, "start command") {
		t.Fatalf("the steps are %q", steps)
	}
	for _, step := range steps {
		t.Run(step, func(t *testing.T) {
			schedule, logged := scheduleOfWitnesses(2), len(d.Log())
			d.CrashAfter(t, step, func() { d.Create(t, schedule) })
			scheduleRanEachOnce(t, d, schedule, logged)
		})
	}
}

func TestKillsAtAnyMomentLeaveExactlyMaxRuns(t *testing.T) {
	d := harness.New(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	schedule, random := scheduleOfWitnesses(8), rand.New(rand.NewPCG(8, 9))
	d.Create(t, schedule)
	for range 6 {
		time.Sleep(time.Duration(random.IntN(1200)) * time.Millisecond)
		d.Kill9()
		harness.Must(t, d.Restart(t.Context()))
	}
	scheduleRanEachOnce(t, d, schedule, 0)
}

// Each edit makes a pass's write of status lose, often after that pass has created a run.
func TestEditsThatRaceWithRunsLeaveExactlyMaxRuns(t *testing.T) {
	d := harness.New(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	schedule := scheduleOfWitnesses(4)
	d.Create(t, schedule)
	for edit := 0; edit < 3000 && schedule.Status.RunCount < 4; edit++ {
		d.Patch(t, schedule, fmt.Sprintf(`{"sandboxLabels": {"edit": "%d"}}`, edit))
	}
	scheduleRanEachOnce(t, d, schedule, 0)
}

func TestAdoptedSandboxIsNotProbedAgainAndStillReportsItsCommand(t *testing.T) {
	d := harness.New(t, harness.Options{})
	sandbox := d.NewSandbox(t, v1.SandboxSpec{
		Command:        []string{"sh", "-c", "echo started >> starts; touch up; until [ -e go ]; do sleep 0.05; done; cat starts; exit 5"},
		ReadinessProbe: &v1.Probe{Command: []string{"test", "-e", "up"}},
	})
	d.MustShell(t, sandbox, "rm up")
	d.Kill9()
	harness.Must(t, d.Restart(t.Context()))
	d.MustShell(t, sandbox, "touch go")
	d.Await(t, sandbox, "has its command's result", func() bool { return sandbox.Status.Command != nil })
	if result := sandbox.Status.Command; result.ExitCode == nil || *result.ExitCode != 5 || result.Output != "started\n" {
		t.Errorf("got %+v", result)
	}
	d.AwaitReady(t, sandbox)
}
