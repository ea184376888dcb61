package state

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var scheduleSecond = &metav1.Duration{Duration: time.Second}

func scheduleEachSecond(t *testing.T, spec v1.ScheduleSpec) *v1.Schedule {
	t.Helper()
	spec.Every = scheduleSecond
	schedule := &v1.Schedule{Spec: spec}
	shared.Create(t, schedule)
	return schedule
}

// scheduleKeeps waits until the schedule has exactly these sandboxes.
func scheduleKeeps(t *testing.T, schedule *v1.Schedule, want ...string) []v1.Sandbox {
	t.Helper()
	var list v1.SandboxList
	harness.Eventually(t, func() error {
		harness.Must(t, shared.Client.List(t.Context(), &list, client.MatchingLabels{v1.ScheduleLabel: schedule.Name}))
		var got []string
		for _, sandbox := range list.Items {
			got = append(got, sandbox.Name)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("its sandboxes are %v, not %v", got, want)
		}
		return nil
	})
	return list.Items
}

// scheduleRunning waits until the run with this number is the newest, and takes commands.
func scheduleRunning(t *testing.T, schedule *v1.Schedule, number int64) *v1.Sandbox {
	t.Helper()
	shared.Await(t, schedule, fmt.Sprint("has started run ", number), func() bool { return schedule.Status.RunCount == number })
	sandbox := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: schedule.Status.History[0].Sandbox}}
	shared.AwaitReady(t, sandbox)
	return sandbox
}

func TestScheduleRunsExactlyMaxRunsTimesAndThenRestsWithNoSandboxLeft(t *testing.T) {
	t.Parallel()
	schedule := scheduleEachSecond(t, v1.ScheduleSpec{
		MaxRuns: 3, HistoryLimit: new(int32(2)), ConcurrencyPolicy: v1.ConcurrencyForbid, Sandbox: v1.SandboxSpec{Command: startupScript("echo $E2B_SANDBOX_ID")},
	})
	shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonCompleted)
	status, version := schedule.Status, schedule.ResourceVersion
	if status.RunCount != 3 || status.FailureCount != 0 || status.NextRunAt != nil || len(status.History) != 2 || status.LastSandboxID != status.History[0].SandboxID {
		t.Fatalf("got %+v", status)
	}
	for i, run := range status.History {
		if run.Number != int64(3-i) || run.Phase != v1.RunSucceeded || *run.ExitCode != 0 || run.Output != run.SandboxID+"\n" {
			t.Errorf("got %+v", run)
		}
	}
	scheduleKeeps(t, schedule)
	if harness.Must(t, shared.Reread(t.Context(), schedule)); schedule.ResourceVersion != version {
		t.Errorf("it was written at rest: %+v", schedule.Status)
	}
	shared.Patch(t, schedule, `{"maxRuns": 4}`)
	if shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonCompleted); schedule.Status.RunCount != 4 {
		t.Errorf("got %+v", schedule.Status)
	}
}

func TestRunThatGoesWrongIsCountedOnceWithItsCause(t *testing.T) {
	t.Parallel()
	hang := []string{"sleep", "600"}
	for _, c := range []struct {
		want    string
		sandbox v1.SandboxSpec
	}{
		{"exited with 3", v1.SandboxSpec{Command: startupScript("exit 3")}},
		{"not in the command's PATH", v1.SandboxSpec{Command: []string{"no-such-program"}}},
		{"TemplateNotFound", v1.SandboxSpec{Command: hang, Template: "missing"}},
		{"ProbeFailed", v1.SandboxSpec{ReadinessProbe: &v1.Probe{TCP: &v1.TCPProbe{Port: 1}, Timeout: scheduleSecond}}},
		{"reached its timeout", v1.SandboxSpec{Command: hang, Lifecycle: v1.Lifecycle{Timeout: scheduleSecond}}},
		{"reached its timeout", v1.SandboxSpec{Command: hang, Lifecycle: v1.Lifecycle{Timeout: scheduleSecond, OnTimeout: v1.TimeoutDelete}}},
		{"was deleted", v1.SandboxSpec{Command: hang}},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			schedule := scheduleEachSecond(t, v1.ScheduleSpec{MaxRuns: 1, Sandbox: c.sandbox})
			if c.want == "was deleted" {
				shared.Delete(t, scheduleRunning(t, schedule, 1))
			}
			shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonCompleted)
			if status := schedule.Status; status.RunCount != 1 || status.FailureCount != 1 || status.History[0].Phase != v1.RunFailed {
				t.Errorf("got %+v", status)
			}
			says(t, schedule.Status.LastError, c.want)
			scheduleKeeps(t, schedule)
		})
	}
}

func TestForbidHoldsADueRunBackAndKeptSandboxesGoWithTheSchedule(t *testing.T) {
	t.Parallel()
	schedule := scheduleEachSecond(t, v1.ScheduleSpec{
		MaxRuns: 2, ConcurrencyPolicy: v1.ConcurrencyForbid, KeepSandboxes: v1.KeepFailed, SandboxLabels: map[string]string{"team": "research"},
		Sandbox: v1.SandboxSpec{Command: startupScript(startupGate + "exit $(cat go)")},
	})
	first := scheduleRunning(t, schedule, 1)
	says(t, shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonWaiting), first.Name)
	shared.MustShell(t, first, "echo 1 > code; mv code go")
	// The run may be deleted before this command has answered.
	_, _ = shared.Shell(t.Context(), scheduleRunning(t, schedule, 2), "echo 0 > code; mv code go")
	shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonCompleted)
	if status := schedule.Status; status.FailureCount != 1 || status.LastError != "" {
		t.Errorf("got %+v", status)
	}
	if kept := scheduleKeeps(t, schedule, first.Name)[0]; kept.Labels["team"] != "research" {
		t.Errorf("its labels are %v", kept.Labels)
	}
	prints(t, shared, first, "cat go", "1")
	shared.Delete(t, schedule)
	scheduleKeeps(t, schedule)
}

func TestReplaceLeavesOnlyTheNewestRunAndDeletionEndsIt(t *testing.T) {
	t.Parallel()
	schedule := scheduleEachSecond(t, v1.ScheduleSpec{MaxRuns: 3, ConcurrencyPolicy: v1.ConcurrencyReplace})
	last := scheduleRunning(t, schedule, 3)
	scheduleKeeps(t, schedule, last.Name)
	if history := schedule.Status.History; history[1].Phase != v1.RunReplaced || history[2].Phase != v1.RunReplaced || schedule.Status.FailureCount != 0 {
		t.Errorf("got %+v", schedule.Status)
	}
	shared.Delete(t, schedule)
	scheduleKeeps(t, schedule)
}

func TestOrphanedRunOutlivesItsScheduleAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	schedule := scheduleEachSecond(t, v1.ScheduleSpec{MaxRuns: 1})
	run := scheduleRunning(t, schedule, 1)
	harness.Must(t, shared.Client.Delete(t.Context(), schedule, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	shared.AwaitGone(t, schedule)
	prints(t, shared, run, "echo alive", "alive")
	shared.Delete(t, run)
}

func TestScheduleRoutesCreateReportAndDelete(t *testing.T) {
	t.Parallel()
	var got struct {
		ScheduleID, LastSandboxID, LastError, State string
		RunCount, FailureCount, IntervalSeconds     int
		NextRunAt                                   *time.Time
		History                                     []v1.Run
	}
	shared.MustCall(t, "POST", "/schedules", `{"intervalSeconds": 1, "maxRuns": 2,
		"sandbox": {"templateID": "base", "envVars": {"WORD": "hello"}, "command": ["sh", "-c", "echo $WORD; exit 2"]}}`, http.StatusCreated, &got)
	path := "/schedules/" + got.ScheduleID
	harness.Eventually(t, func() error {
		if text := shared.MustCall(t, "GET", path, "", http.StatusOK, &got); got.State != v1.ReasonCompleted {
			return fmt.Errorf("got %s", text)
		}
		return nil
	})
	if got.RunCount != 2 || got.FailureCount != 2 || got.IntervalSeconds != 1 || got.NextRunAt != nil ||
		got.LastSandboxID != got.History[0].SandboxID || got.History[1].Output != "hello\n" || !strings.Contains(got.LastError, "exited with 2") {
		t.Errorf("got %+v", got)
	}
	says(t, shared.MustCall(t, "GET", "/schedules", "", http.StatusOK), got.ScheduleID)
	shared.MustCall(t, "DELETE", path, "", http.StatusNoContent)
	shared.MustCall(t, "GET", path, "", http.StatusNotFound)
	shared.MustCall(t, "DELETE", "/schedules/a%2Fb", "", http.StatusNotFound)

	shared.MustCall(t, "POST", "/schedules", `{"cron": "0 0 29 2 *", "timeZone": "Asia/Kolkata", "sandbox": {"templateID": "base"}}`, http.StatusCreated, &got)
	if got.NextRunAt == nil || got.NextRunAt.UTC().Format("01-02 15:04") != "02-28 18:30" {
		t.Errorf("got %+v", got)
	}
	shared.MustCall(t, "DELETE", "/schedules/"+got.ScheduleID, "", http.StatusNoContent)

	const base = `"sandbox": {"templateID": "base"}}`
	for body, want := range map[string]string{
		``:                                 "either intervalSeconds",
		`{"intervalSeconds": 5}`:           "sandbox is required",
		`{"intervalSeconds": 0, ` + base:   "intervalSeconds must be from 1",
		`{"intervalSeconds": "5", ` + base: `"intervalSeconds: expected a whole number`,
		`{"cron": "0 25 * * *", ` + base:   "for the hour",
		`{"intervalSeconds": 5, "max_runs": 1, ` + base:       "max_runs",
		`{"intervalSeconds": 5, "sandbox": {"timeout": "5"}}`: "sandbox.timeout: expected",
	} {
		says(t, shared.MustCall(t, "POST", "/schedules", body, http.StatusBadRequest), want)
	}
}

func TestScheduleCommandsCreateSuspendResumeAndShowHistory(t *testing.T) {
	t.Parallel()
	run := func(args ...string) *harness.Cmd {
		return shared.Coppice(t.Context(), append([]string{"schedule"}, args...)...)
	}
	schedule := &v1.Schedule{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "by-cli"}}
	run("create", "by-cli", "--cron", "0 0 29 2 *", "--time-zone", "Asia/Tokyo", "--max-runs", "1", "--", "printf", `one\ntwo\n`).Must(t)
	defer shared.Delete(t, schedule)
	run("suspend", "by-cli").Must(t)
	shared.Patch(t, schedule, `{"cron": null, "every": "1s"}`)
	if shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonSuspended); schedule.Status.NextRunAt != nil {
		t.Errorf("got %+v", schedule.Status)
	}
	run("resume", "by-cli").Must(t)
	shared.AwaitCondition(t, schedule, v1.ConditionReady, v1.ReasonCompleted)
	says(t, run("history", "by-cli").Must(t), "JST", "Succeeded", "two")
	if output := run("history", "by-cli", "--run", "1").Must(t); output != "one\ntwo\n" {
		t.Errorf("got %q", output)
	}
	_, err := run("create", "bad", "--every", "5", "--", "true").Text()
	says(t, fmt.Sprint(err), "write 5s")
	_, err = run("create", strings.Repeat("n", 64), "--every", "5m", "--", "true").Text()
	says(t, fmt.Sprint(err), "at most 63 characters")
}

func TestMistypedSchedulesAreRefusedWithTheirFix(t *testing.T) {
	t.Parallel()
	for spec, want := range map[string]string{
		`{sandbox: {}}`: "say when to run",
		`{every: 1m}`:   "say what to run",
		`{cron: "@daily", every: 1m, sandbox: {}}`:              "remove one",
		`{cron: "0 0 3 * * *", sandbox: {}}`:                    "leave out seconds",
		`{cron: "@daily", timeZone: Berlin, sandbox: {}}`:       "Europe/Berlin",
		`{every: 500ms, sandbox: {}}`:                           "at least 1s",
		`{every: 1d, sandbox: {}}`:                              "write 24h",
		`{every: 1m, maxRuns: 0, sandbox: {}}`:                  "leave it out for no limit",
		`{every: 1m, sandboxLabels: {"a b": c}, sandbox: {}}`:   "spec.sandboxLabels",
		`{every: 1m, sandbox: {command: date}}`:                 "spec.sandbox.command",
		`{every: 1m, sandbox: {paused: true}}`:                  "spec.suspend",
		`{every: 1m, sandbox: {lifecycle: {onTimeout: Pause}}}`: "keepSandboxes",
		`{every: 30m, timeZone: Europe/Berlin, sandbox: {}}`:    "<nil>",
		`{every: 1m, sandbox: {resources: {memory: 512MB}}}`:    "write 512Mi",
	} {
		says(t, startupRefusal(t, "Schedule", spec), want)
	}
}
