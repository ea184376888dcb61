package reconcilers

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
)

// scheduleClock takes a Schedule, created at noon, through passes at chosen times of that day.
type scheduleClock struct {
	*testing.T
	*v1.Schedule
}

func clockAt(reading string) time.Time {
	at, _ := time.Parse(time.DateTime, "2027-01-04 "+reading+":00")
	return at
}

func newScheduleClock(t *testing.T, spec v1.ScheduleSpec) scheduleClock {
	return scheduleClock{t, &v1.Schedule{ObjectMeta: metav1.ObjectMeta{Name: "job", UID: "12345", Generation: 1, CreationTimestamp: metav1.NewTime(clockAt("12:00"))}, Spec: spec}}
}

// pass expects the run for the time want to start, or none, and then next to be due.
func (c scheduleClock) pass(now, want, next string) {
	c.Helper()
	book := NewLogbook(c.Schedule, clockAt(now))
	plan, err := book.Plan(nil)
	started, due := "", ""
	if plan.Start != nil {
		book.Started(plan.Start)
		started = c.Status.History[0].ScheduledAt.UTC().Format("15:04")
	}
	if c.Status.NextRunAt != nil {
		due = c.Status.NextRunAt.UTC().Format("15:04")
	}
	if c.Status.ObservedGeneration = c.Generation; err != nil || started != want || due != next {
		c.Fatalf("at %s: started %q, next %q, %v; want %q, next %q", now, started, due, err, want, next)
	}
}

func (c scheduleClock) missed(want int64) {
	c.Helper()
	if c.Status.MissedCount != want {
		c.Errorf("%d times were missed, want %d", c.Status.MissedCount, want)
	}
}

func (c scheduleClock) finishRuns(now, output string) {
	book := NewLogbook(c.Schedule, clockAt(now))
	for _, name := range book.Active() {
		result := &v1.CommandResult{ExitCode: new(int32), Output: output, FinishedAt: metav1.NewTime(clockAt(now))}
		book.Observe(name, &v1.Sandbox{Status: v1.SandboxStatus{Command: result}})
	}
	book.Trim()
}

func TestAfterDowntimeOnlyTheLastMissedTimeIsMadeUp(t *testing.T) {
	for _, spec := range []v1.ScheduleSpec{{Cron: "@hourly"}, {Every: &metav1.Duration{Duration: time.Hour}}} {
		c := newScheduleClock(t, spec)
		c.pass("15:20", "15:00", "16:00")
		c.pass("15:21", "", "16:00")
		c.missed(2)
	}
}

func TestRunPastItsStartingDeadlineIsMissed(t *testing.T) {
	c := newScheduleClock(t, v1.ScheduleSpec{Cron: "@hourly", StartingDeadline: &metav1.Duration{Duration: 10 * time.Minute}})
	c.pass("13:10", "13:00", "14:00")
	c.pass("15:11", "", "16:00")
	c.missed(2)
}

func TestTimesBeforeAResumeOrAnEditAreNotOwed(t *testing.T) {
	c := newScheduleClock(t, v1.ScheduleSpec{Cron: "@hourly", Suspend: true})
	c.pass("12:00", "", "")
	c.Spec.Suspend = false
	c.pass("15:20", "", "16:00")
	c.Spec.Cron = "25 * * * *"
	c.pass("15:30", "", "16:25")
	c.Spec.Sandbox.Template = "other"
	c.pass("16:26", "16:25", "17:25")
	c.missed(0)
}

func TestClockSetBackRepeatsNoRun(t *testing.T) {
	c := newScheduleClock(t, v1.ScheduleSpec{Cron: "@hourly"})
	c.pass("13:00", "13:00", "14:00")
	c.pass("12:30", "", "14:00")
	c.Spec.Cron = "0 * * * *"
	c.pass("12:31", "", "14:00")
}

func TestForbiddenRunStartsWhenTheEarlierOneEnds(t *testing.T) {
	c := newScheduleClock(t, v1.ScheduleSpec{Cron: "@hourly", ConcurrencyPolicy: v1.ConcurrencyForbid})
	c.pass("13:00", "13:00", "14:00")
	c.pass("15:10", "", "14:00")
	c.finishRuns("15:20", "")
	c.pass("15:20", "15:00", "16:00")
	c.missed(1)
}

func TestActiveRunsAndTheHistorysOutputAreBounded(t *testing.T) {
	c := newScheduleClock(t, v1.ScheduleSpec{Cron: "* * * * *", HistoryLimit: new(int32(50))})
	minute := func(n int) string { return clockAt("12:00").Add(time.Duration(n) * time.Minute).Format("15:04") }
	for n := 1; n <= v1.MaxActiveRuns; n++ {
		c.pass(minute(n), minute(n), minute(n+1))
	}
	c.pass("14:00", "", minute(v1.MaxActiveRuns+1))
	c.finishRuns("14:00", strings.Repeat("x", 4096))
	if history := c.Status.History; len(history) != 50 || history[0].Number != v1.MaxActiveRuns || history[15].Output == "" || history[16].Output != "" {
		t.Errorf("got %d runs, from run %d back", len(history), history[0].Number)
	}
}
