package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Marks and limits of a Schedule's runs.
const (
	// ScheduleLabel holds the Schedule's name on the sandbox of each of its runs.
	ScheduleLabel = "coppice.dev/schedule"
	// ScheduledAtAnnotation holds the time that a run's sandbox is for, in RFC 3339.
	ScheduledAtAnnotation = "coppice.dev/scheduled-at"
	// RunFinalizer keeps a run's sandbox in the store until its Schedule has recorded its end.
	RunFinalizer = "coppice.dev/record-run"
	// MaxActiveRuns bounds the runs of one Schedule that are under way at once.
	MaxActiveRuns = 64
	// DefaultHistoryLimit is how many ended runs a Schedule remembers unless told otherwise.
	DefaultHistoryLimit = 10
)

// Condition reasons of Schedules.
const (
	// ReasonScheduled marks a Schedule that waits for its next time.
	ReasonScheduled = "Scheduled"
	// ReasonWaiting marks a Schedule whose run is due, and waits for an earlier one to end.
	ReasonWaiting = "Waiting"
	// ReasonSuspended marks a Schedule that its spec keeps from starting runs.
	ReasonSuspended = "Suspended"
	// ReasonCompleted marks a Schedule whose maxRuns runs have all ended.
	ReasonCompleted = "Completed"
	// ReasonInvalidTimes means that this host cannot work out a Schedule's times.
	ReasonInvalidTimes = "InvalidTimes"
)

// ConcurrencyPolicy says what a run does that is due while an earlier one is under way.
// +kubebuilder:validation:Enum=Allow;Forbid;Replace
type ConcurrencyPolicy string

// The concurrency policies.
const (
	ConcurrencyAllow   ConcurrencyPolicy = "Allow"
	ConcurrencyForbid  ConcurrencyPolicy = "Forbid"
	ConcurrencyReplace ConcurrencyPolicy = "Replace"
)

// KeepPolicy says which ended runs keep their sandboxes.
// +kubebuilder:validation:Enum=None;Failed;All
type KeepPolicy string

// The keep policies.
const (
	KeepNone   KeepPolicy = "None"
	KeepFailed KeepPolicy = "Failed"
	KeepAll    KeepPolicy = "All"
)

// ScheduleSpec is what a Schedule should do. A change reaches the runs that start after it.
type ScheduleSpec struct {
	// Cron gives the times of its runs as minute, hour, day of the month, month and
	// day of the week, such as "0 3 * * *", or by a name such as "@daily". Set this or every.
	// +optional
	Cron string `json:"cron,omitempty"`

	// Every is the time between runs, in whole seconds, such as 30m. The first run comes that long after the creation.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +optional
	Every *metav1.Duration `json:"every,omitempty"`

	// TimeZone is the zone whose clocks cron reads and the history is printed by, such as Europe/Berlin. The default is UTC.
	// +optional
	TimeZone string `json:"timeZone,omitempty"`

	// MaxRuns is how many runs it starts in its life, failed ones included. The default is no limit.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxRuns int64 `json:"maxRuns,omitempty"`

	// Suspend starts no more runs. Those under way carry on, and the times that pass are not made up.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// ConcurrencyPolicy is for a run that is due while an earlier one is under way: Allow (the
	// default) starts it, Forbid has it wait for that one's end, and Replace deletes that one first.
	// +optional
	ConcurrencyPolicy ConcurrencyPolicy `json:"concurrencyPolicy,omitempty"`

	// StartingDeadline is how late a run may still start, such as 10m. The default is no
	// limit. Of several times that have passed, only the last is ever made up.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +optional
	StartingDeadline *metav1.Duration `json:"startingDeadline,omitempty"`

	// HistoryLimit is how many ended runs status.history holds. The default is 10.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	HistoryLimit *int32 `json:"historyLimit,omitempty"`

	// KeepSandboxes names the ended runs whose sandboxes stay for as long as they are
	// in the history: None (the default), Failed or All. Their own lifecycle still holds.
	// +optional
	KeepSandboxes KeepPolicy `json:"keepSandboxes,omitempty"`

	// SandboxLabels are put on each run's sandbox.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	SandboxLabels map[string]string `json:"sandboxLabels,omitempty"`

	// Sandbox is what each run starts. A run ends with its command, which runs once.
	// Without a command it ends at its timeout, which is then 1h by default.
	Sandbox SandboxSpec `json:"sandbox"`
}

// RunPhase sums up a run in one word.
type RunPhase string

// The phases of a run.
const (
	RunActive    RunPhase = "Active"
	RunSucceeded RunPhase = "Succeeded"
	RunFailed    RunPhase = "Failed"
	RunReplaced  RunPhase = "Replaced"
)

// Run is one start of a Schedule's sandbox.
type Run struct {
	// Number counts the Schedule's runs from 1.
	Number int64 `json:"number"`

	// Phase is Active, Succeeded, Failed or Replaced.
	Phase RunPhase `json:"phase"`

	// Sandbox is the name of its Sandbox.
	Sandbox string `json:"sandbox"`

	// SandboxID is the id that E2B clients use. It is missing if the store refused the sandbox.
	// +optional
	SandboxID string `json:"sandboxID,omitempty"`

	// ScheduledAt is when it was due.
	ScheduledAt metav1.Time `json:"scheduledAt"`

	// StartedAt is when its sandbox was asked for.
	StartedAt metav1.Time `json:"startedAt"`

	// FinishedAt is when its end was seen.
	// +optional
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`

	// ExitCode is its command's, if that exited by itself.
	// +optional
	ExitCode *int32 `json:"exitCode,omitempty"`

	// Error says why it failed.
	// +optional
	Error string `json:"error,omitempty"`

	// Output is the end of what its command wrote. Older runs lose theirs once the history holds 64 KiB.
	// +optional
	Output string `json:"output,omitempty"`
}

// ScheduleStatus is what a Schedule has done.
type ScheduleStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Times is the cron line and zone, or the interval, that nextRunAt follows from.
	// +optional
	Times string `json:"times,omitempty"`

	// NextRunAt is when the next run is due. It is in the past while that run waits, and missing if none will come.
	// +optional
	NextRunAt *metav1.Time `json:"nextRunAt,omitempty"`

	// RunCount counts the runs that were started.
	// +optional
	RunCount int64 `json:"runCount"`

	// FailureCount counts those that failed.
	// +optional
	FailureCount int64 `json:"failureCount"`

	// MissedCount counts the times that got no run, because the daemon was down or an earlier run was in the way.
	// +optional
	MissedCount int64 `json:"missedCount"`

	// LastSandboxID is the id of the newest run's sandbox.
	// +optional
	LastSandboxID string `json:"lastSandboxID,omitempty"`

	// LastError says why the last run to end failed. A success clears it.
	// +optional
	LastError string `json:"lastError,omitempty"`

	// History holds the active runs and the last that ended, newest first.
	// +listType=atomic
	// +optional
	History []Run `json:"history,omitempty"`

	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Schedule starts sandboxes at set times.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=sched,categories=coppice
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="the name labels its runs, so it can have at most 63 characters"
// +kubebuilder:printcolumn:name="Times",type=string,JSONPath=`.status.times`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Runs",type=integer,JSONPath=`.status.runCount`
// +kubebuilder:printcolumn:name="Failures",type=integer,JSONPath=`.status.failureCount`
// +kubebuilder:printcolumn:name="Next",type=string,JSONPath=`.status.nextRunAt`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Missed",type=integer,JSONPath=`.status.missedCount`,priority=1
// +kubebuilder:printcolumn:name="Last Error",type=string,JSONPath=`.status.lastError`,priority=1
type Schedule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what it should be.
	Spec ScheduleSpec `json:"spec"`

	// Status is what was last observed.
	// +optional
	Status ScheduleStatus `json:"status,omitzero"`
}

// ScheduleList is a list of Schedules.
//
// +kubebuilder:object:root=true
type ScheduleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Schedule `json:"items"`
}
