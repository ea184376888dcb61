package reconcilers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/sandboxid"
)

const (
	// commandlessTimeout ends a run that nothing else would.
	commandlessTimeout = time.Hour
	// These keep a status within what the store takes, even if JSON needs six bytes for each one.
	maxHistoryOutputBytes = 64 << 10
	maxRunErrorBytes      = 400
)

// NextName is the name of the next run's sandbox. The UID keeps it from those of an earlier Schedule of the same name.
func (b *Logbook) NextName() string {
	return fmt.Sprintf("%s-%.5s-%d", b.Schedule.Name, b.Schedule.UID, b.Schedule.Status.RunCount+1)
}

func (b *Logbook) sandboxFor(due time.Time) *v1.Sandbox {
	sandbox := &v1.Sandbox{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: b.Schedule.Namespace, Name: b.NextName(),
			Labels:          map[string]string{v1.ScheduleLabel: b.Schedule.Name},
			Annotations:     map[string]string{v1.ScheduledAtAnnotation: due.UTC().Format(time.RFC3339)},
			Finalizers:      []string{v1.RunFinalizer},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(b.Schedule, v1.GroupVersion.WithKind("Schedule"))},
		},
		Spec: *b.Schedule.Spec.Sandbox.DeepCopy(),
	}
	maps.Copy(sandbox.Labels, b.Schedule.Spec.SandboxLabels)
	if len(sandbox.Spec.Command) > 0 {
		sandbox.Spec.CommandPolicy = v1.CommandOnce
	} else if sandbox.Spec.Lifecycle.Timeout == nil {
		sandbox.Spec.Lifecycle.Timeout = &metav1.Duration{Duration: commandlessTimeout}
	}
	return sandbox
}

// Started counts the run whose sandbox is named NextName.
func (b *Logbook) Started(sandbox *v1.Sandbox) {
	status := &b.Schedule.Status
	run := v1.Run{Number: status.RunCount + 1, Phase: v1.RunActive, Sandbox: sandbox.Name, StartedAt: metav1.NewTime(b.now)}
	if sandbox.UID != "" {
		run.SandboxID, run.StartedAt = sandboxid.Of(sandbox.Namespace, sandbox.Name, string(sandbox.UID)), sandbox.CreationTimestamp
		status.LastSandboxID = run.SandboxID
	}
	run.ScheduledAt = run.StartedAt
	if due, err := time.Parse(time.RFC3339, sandbox.Annotations[v1.ScheduledAtAnnotation]); err == nil {
		run.ScheduledAt = metav1.NewTime(due)
	}
	b.pass(run.ScheduledAt.Time)
	status.RunCount, status.History = run.Number, slices.Insert(status.History, 0, run)
}

// Refused counts a run whose sandbox the store would not take.
func (b *Logbook) Refused(sandbox *v1.Sandbox, cause error) {
	b.Started(sandbox)
	b.end(b.run(sandbox.Name), v1.RunFailed, "its sandbox was refused: "+cause.Error())
}

// Active names the sandboxes of the runs that are under way, newest first.
func (b *Logbook) Active() (names []string) {
	for _, run := range b.Schedule.Status.History {
		if run.Phase == v1.RunActive {
			names = append(names, run.Sandbox)
		}
	}
	return names
}

func (b *Logbook) run(sandbox string) *v1.Run {
	history := b.Schedule.Status.History
	if i := slices.IndexFunc(history, func(run v1.Run) bool { return run.Sandbox == sandbox }); i >= 0 {
		return &history[i]
	}
	return nil
}

// Observe ends an active run if its sandbox shows that it is over. A sandbox that is gone has no UID.
func (b *Logbook) Observe(name string, sandbox *v1.Sandbox) {
	run := b.run(name)
	if result := sandbox.Status.Command; result != nil {
		run.ExitCode, run.Output, run.FinishedAt = result.ExitCode, result.Output, &result.FinishedAt
	}
	if over, failure := outcomeOf(sandbox, b.now); over && failure == "" {
		b.end(run, v1.RunSucceeded, "")
	} else if over {
		b.end(run, v1.RunFailed, failure)
	}
}

// outcomeOf has no failure for a run that has succeeded.
func outcomeOf(sandbox *v1.Sandbox, now time.Time) (over bool, failure string) {
	status := &sandbox.Status
	cutShort := whatEnded(sandbox, now)
	stalled := meta.FindStatusCondition(status.Conditions, v1.ConditionStalled)
	switch result := status.Command; {
	case result != nil && result.ExitCode != nil && *result.ExitCode == 0:
		return true, ""
	case result != nil && result.ExitCode != nil:
		return true, fmt.Sprintf("the command exited with %d", *result.ExitCode)
	case cutShort != "" && status.StartedAt == nil:
		return true, cutShort + " before it had started"
	case cutShort != "" && len(sandbox.Spec.Command) > 0:
		return true, cutShort + " before the command was seen to end"
	case result != nil:
		return true, cmp.Or(result.Error, "the command did not exit by itself")
	case cutShort != "":
		return true, ""
	case stalled != nil && status.Pause == nil && !meta.IsStatusConditionTrue(status.Conditions, v1.ConditionReady):
		return true, stalled.Reason + ": " + stalled.Message
	}
	return false, ""
}

// whatEnded is empty for a sandbox that may yet get on by itself, or that somebody paused on purpose.
func whatEnded(sandbox *v1.Sandbox, now time.Time) string {
	deadline, limited := sandbox.Deadline()
	pause, deleted := sandbox.Status.Pause, sandbox.DeletionTimestamp
	switch {
	case sandbox.UID == "":
		return "the sandbox vanished"
	case sandbox.Status.Phase == v1.SandboxStopped, pause != nil && pause.Reason == v1.PausedByTimeout,
		// The time of a deletion is kept in whole seconds.
		deleted != nil && limited && !now.Before(deadline) && deleted.Add(time.Second).After(deadline):
		return "the sandbox reached its timeout"
	case deleted != nil:
		return "the sandbox was deleted"
	case pause != nil && pause.Reason == v1.PausedByIdleness:
		return "the sandbox reached its idleTimeout"
	}
	return ""
}

func (b *Logbook) end(run *v1.Run, phase v1.RunPhase, failure string) {
	status := &b.Schedule.Status
	run.Phase, run.Error = phase, strings.ToValidUTF8(failure[:min(len(failure), maxRunErrorBytes)], "")
	run.FinishedAt, b.Ended = cmp.Or(run.FinishedAt, new(metav1.NewTime(b.now))), true
	switch phase {
	case v1.RunFailed:
		status.FailureCount++
		status.LastError, b.LastFailure = run.Error, fmt.Sprintf("run %d: %s", run.Number, run.Error)
	case v1.RunSucceeded:
		status.LastError = ""
	}
}

// remembered is the history within its limit. A long run counts from its end, so that it is seen to have ended.
func (b *Logbook) remembered() []v1.Run {
	history := b.Schedule.Status.History
	ended := slices.DeleteFunc(slices.Clone(history), func(run v1.Run) bool { return run.FinishedAt == nil })
	slices.SortStableFunc(ended, func(a, b v1.Run) int { return b.FinishedAt.Compare(a.FinishedAt.Time) })
	forgotten := ended[min(len(ended), int(ptr.Deref(b.Schedule.Spec.HistoryLimit, v1.DefaultHistoryLimit))):]
	return slices.DeleteFunc(slices.Clone(history), func(run v1.Run) bool {
		return slices.ContainsFunc(forgotten, func(old v1.Run) bool { return old.Number == run.Number })
	})
}

// Trim bounds the history.
func (b *Logbook) Trim() {
	history, output := b.remembered(), 0
	for i := range history {
		if output += len(history[i].Output); output > maxHistoryOutputBytes {
			history[i].Output = ""
		}
	}
	b.Schedule.Status.History = history
}

// Discards reports whether a sandbox belongs to a run that has ended, and is not to be kept.
func (b *Logbook) Discards(sandbox *v1.Sandbox) bool {
	if !metav1.IsControlledBy(sandbox, b.Schedule) || sandbox.Name == b.NextName() {
		return false
	}
	run, keep := b.run(sandbox.Name), b.Schedule.Spec.KeepSandboxes
	switch {
	case run == nil, run.Phase == v1.RunReplaced:
		return true
	case run.Phase == v1.RunActive, keep == v1.KeepAll:
		return false
	}
	return keep != v1.KeepFailed || run.Phase != v1.RunFailed
}
