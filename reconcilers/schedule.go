package reconcilers

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/timetable"
)

// Logbook keeps a Schedule's status during one pass. It needs no host.
// Its memory is status.nextRunAt: every time before that has had its run, or been counted as missed.
type Logbook struct {
	Schedule *v1.Schedule
	// Ended is whether a run has ended in this pass, and LastFailure is the error of the last that failed.
	Ended       bool
	LastFailure string

	now time.Time
	// table is nil if tableErr is not.
	table    timetable.Timetable
	tableErr error
}

// Plan is what a Schedule does next.
type Plan struct {
	// Start is the sandbox of a run that should start now, or nil.
	Start           *v1.Sandbox
	Reason, Message string
}

// NewLogbook changes the status of the given Schedule.
func NewLogbook(schedule *v1.Schedule, now time.Time) *Logbook {
	table, err := timetableOf(schedule.Spec)
	return &Logbook{Schedule: schedule, now: now, table: table, tableErr: err}
}

func timetableOf(spec v1.ScheduleSpec) (timetable.Timetable, error) {
	if spec.Every != nil {
		return timetable.Every(spec.Every.Duration), nil
	}
	zone, err := timetable.Zone(spec.TimeZone)
	if err != nil {
		return nil, stalled(v1.ReasonInvalidTimes, "timeZone %v", err)
	}
	table, err := timetable.ParseCron(spec.Cron, zone)
	if err != nil {
		return nil, stalled(v1.ReasonInvalidTimes, "cron %v", err)
	}
	return table, nil
}

// Plan brings status.nextRunAt in line with the spec, and says whether a run should start.
// runs are the sandboxes that the Schedule is known to have.
func (b *Logbook) Plan(runs []v1.Sandbox) (Plan, error) {
	spec, status := &b.Schedule.Spec, &b.Schedule.Status
	if b.tableErr != nil {
		status.NextRunAt = nil
		return Plan{}, b.tableErr
	}
	if status.NextRunAt == nil || status.Times != b.table.String() {
		status.Times, status.NextRunAt = b.table.String(), new(metav1.NewTime(b.table.Next(b.countsFrom())))
	}
	if plan, rests := b.rest(); rests {
		status.NextRunAt = nil
		return plan, nil
	}
	scheduled := Plan{Reason: v1.ReasonScheduled, Message: "its next run starts at status.nextRunAt"}
	if status.NextRunAt.After(b.now) {
		return scheduled, nil
	}
	// Asked first, so that a long wait neither counts nor writes anything.
	if obstacle := b.obstacle(runs); obstacle != "" {
		return Plan{Reason: v1.ReasonWaiting, Message: obstacle}, nil
	}
	due, _ := b.table.Last(status.NextRunAt.Time, b.now)
	if spec.StartingDeadline != nil && b.now.Sub(due) > spec.StartingDeadline.Duration {
		b.pass(due)
		status.MissedCount++
		return scheduled, nil
	}
	if active := b.Active(); spec.ConcurrencyPolicy == v1.ConcurrencyReplace && len(active) > 0 {
		for _, name := range active {
			b.end(b.run(name), v1.RunReplaced, "")
		}
		return Plan{Reason: v1.ReasonWaiting, Message: waitsForTeardown}, nil
	}
	scheduled.Start = b.sandboxFor(due)
	return scheduled, nil
}

// countsFrom is when a new series of times begins. Times before a resume or an edit are not owed.
func (b *Logbook) countsFrom() time.Time {
	schedule := b.Schedule
	if schedule.Generation == 1 && schedule.Status.ObservedGeneration == 0 && schedule.Status.RunCount == 0 {
		return schedule.CreationTimestamp.Time
	}
	// The clock may have been set back.
	if history := schedule.Status.History; len(history) > 0 && history[0].ScheduledAt.After(b.now) {
		return history[0].ScheduledAt.Time
	}
	return b.now
}

// rest is true if no run will come until the spec changes.
func (b *Logbook) rest() (Plan, bool) {
	spec := &b.Schedule.Spec
	switch exhausted := spec.MaxRuns > 0 && b.Schedule.Status.RunCount >= spec.MaxRuns; {
	case exhausted && len(b.Active()) > 0:
		return Plan{Reason: v1.ReasonRunning, Message: "it has started all of its runs, and they have yet to end"}, true
	case exhausted:
		return Plan{Reason: v1.ReasonCompleted, Message: "all of its runs have ended: raise maxRuns for more"}, true
	case spec.Suspend:
		return Plan{Reason: v1.ReasonSuspended, Message: "it starts no runs: set suspend to false, or use `coppice schedule resume`"}, true
	}
	return Plan{}, false
}

const waitsForTeardown = "a run is due, and starts once the last one's sandbox is gone"

// obstacle says what a due run must wait for, if anything.
func (b *Logbook) obstacle(runs []v1.Sandbox) string {
	active, policy := b.Active(), b.Schedule.Spec.ConcurrencyPolicy
	leaving := func(sandbox v1.Sandbox) bool {
		return slices.Contains(sandbox.Finalizers, v1.Finalizer) && b.Discards(&sandbox)
	}
	switch {
	case policy == v1.ConcurrencyForbid && len(active) > 0:
		return fmt.Sprintf("a run is due, and starts once %s has ended: delete that sandbox to end it now", active[0])
	case policy != v1.ConcurrencyReplace && len(active) >= v1.MaxActiveRuns:
		return fmt.Sprintf("a run is due, but %d are under way, which is the limit: give them a shorter lifecycle.timeout", v1.MaxActiveRuns)
	case (policy == v1.ConcurrencyForbid || policy == v1.ConcurrencyReplace) && slices.ContainsFunc(runs, leaving):
		return waitsForTeardown
	}
	return ""
}

// pass moves status.nextRunAt beyond a time, and counts those before it as missed.
func (b *Logbook) pass(due time.Time) {
	status := &b.Schedule.Status
	if b.tableErr != nil || status.Times != "" && status.Times != b.table.String() {
		return
	}
	if status.NextRunAt != nil && !status.NextRunAt.After(due) {
		_, earlier := b.table.Last(status.NextRunAt.Time, due)
		status.MissedCount += earlier
	}
	status.Times, status.NextRunAt = b.table.String(), new(metav1.NewTime(b.table.Next(due)))
}
