package v1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TimeoutAction is what happens to a Sandbox at its deadline.
// +kubebuilder:validation:Enum=Stop;Delete
type TimeoutAction string

const (
	// TimeoutStop ends the processes and keeps the object and its disk.
	TimeoutStop TimeoutAction = "Stop"
	// TimeoutDelete deletes the object.
	TimeoutDelete TimeoutAction = "Delete"
)

// SandboxPhase sums up a Sandbox in one word. Programs should read the conditions.
type SandboxPhase string

// The phases of a Sandbox.
const (
	SandboxPending     SandboxPhase = "Pending"
	SandboxRunning     SandboxPhase = "Running"
	SandboxStopped     SandboxPhase = "Stopped"
	SandboxFailed      SandboxPhase = "Failed"
	SandboxTerminating SandboxPhase = "Terminating"
)

// Lifecycle bounds the life of a Sandbox.
type Lifecycle struct {
	// Timeout is how long the sandbox lives, counted from status.startedAt, such
	// as 90s or 1h30m. A plain number is refused. Without a timeout the sandbox
	// lives until it is deleted.
	// ---
	// The schema lets a number through so that admission can refuse it with the fix.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`

	// OnTimeout is Stop (the default), which ends the processes and keeps the
	// object and its disk, or Delete. A stopped sandbox starts again on the same
	// disk if a longer timeout moves its deadline into the future.
	// +optional
	OnTimeout TimeoutAction `json:"onTimeout,omitempty"`
}

// SandboxNetwork is the sandbox's own network rules.
type SandboxNetwork struct {
	// AllowInternetAccess set to false refuses every connection and DNS query
	// that the sandbox makes. Commands, files and ports still work. The default is true.
	// +optional
	AllowInternetAccess *bool `json:"allowInternetAccess,omitempty"`
}

// SandboxSpec is what a Sandbox should be.
type SandboxSpec struct {
	// Template names the Template to start from: one in this namespace, or a
	// built-in. It cannot be changed.
	// +kubebuilder:default=base
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="template cannot be changed: delete the sandbox and create it again"
	// +optional
	Template string `json:"template,omitempty"`

	// Env is given to every command. A change reaches commands started after it.
	// +kubebuilder:validation:MaxProperties=256
	// +optional
	Env map[string]string `json:"env,omitempty"`

	// Metadata is free text that E2B clients read and filter by. It never enters the sandbox.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	Metadata map[string]string `json:"metadata,omitempty"`

	// Resources overrides the template's limits. A change applies to the running sandbox.
	// +optional
	Resources Resources `json:"resources,omitzero"`

	// Network holds the sandbox's own network rules.
	// +optional
	Network SandboxNetwork `json:"network,omitzero"`

	// Lifecycle bounds the sandbox's life.
	// +optional
	Lifecycle Lifecycle `json:"lifecycle,omitzero"`
}

// SandboxStatus is what the host last reported.
type SandboxStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// SandboxID is the id that E2B clients use.
	// +optional
	SandboxID string `json:"sandboxID,omitempty"`

	// Phase is Pending, Running, Stopped, Failed or Terminating.
	// +optional
	Phase SandboxPhase `json:"phase,omitempty"`

	// Instance is the id that this sandbox's host resources carry.
	// +optional
	Instance string `json:"instance,omitempty"`

	// TemplateRevision is the digest of the template revision that the sandbox is pinned to.
	// +optional
	TemplateRevision string `json:"templateRevision,omitempty"`

	// Resources are the limits in force.
	// +optional
	Resources Resources `json:"resources,omitzero"`

	// Addresses are the sandbox's IP addresses, IPv4 first.
	// +listType=atomic
	// +optional
	Addresses []string `json:"addresses,omitempty"`

	// StartedAt is when the sandbox first ran.
	// +optional
	StartedAt *metav1.MicroTime `json:"startedAt,omitempty"`

	// Deadline is when the timeout fires.
	// +optional
	Deadline *metav1.MicroTime `json:"deadline,omitempty"`

	// Restarts counts the times that the sandbox started again on its disk, without its processes.
	// +optional
	Restarts int32 `json:"restarts"`

	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Sandbox is an isolated place to run untrusted code.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=sbx,categories=coppice
// +kubebuilder:printcolumn:name="Template",type=string,JSONPath=`.spec.template`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=`.status.sandboxID`
// +kubebuilder:printcolumn:name="Restarts",type=integer,JSONPath=`.status.restarts`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.addresses[0]`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type Sandbox struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the sandbox should be.
	// +kubebuilder:default={}
	// +optional
	Spec SandboxSpec `json:"spec,omitzero"`

	// Status is what the host last reported.
	// +optional
	Status SandboxStatus `json:"status,omitzero"`
}

// Deadline is when the current spec's timeout fires. It is false for a sandbox
// that has no timeout or has not started.
func (s *Sandbox) Deadline() (time.Time, bool) {
	if s.Spec.Lifecycle.Timeout == nil || s.Status.StartedAt == nil {
		return time.Time{}, false
	}
	return s.Status.StartedAt.Add(s.Spec.Lifecycle.Timeout.Duration), true
}

// SandboxList is a list of Sandboxes.
//
// +kubebuilder:object:root=true
type SandboxList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Sandbox `json:"items"`
}
