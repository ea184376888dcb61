package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Marks that concern GitSources.
const (
	// GitSourceLabel holds the GitSource's name on each object that it applies.
	GitSourceLabel = "coppice.dev/git-source"
	// MadeByAnnotation holds that name on the objects that it also created.
	MadeByAnnotation = "coppice.dev/made-by"
	// SyncRequestAnnotation has a GitSource fetch at once whenever its value changes.
	SyncRequestAnnotation = "coppice.dev/sync-request"
)

// Condition reasons of GitSources.
const (
	// ReasonSynced marks a GitSource whose latest commit is applied, and whose objects are well.
	ReasonSynced = "Synced"
	// ReasonFetching means that a GitSource has yet to hear from its repository.
	ReasonFetching = "Fetching"
	// ReasonFetchFailed means that the repository cannot be read. It is tried again.
	ReasonFetchFailed = "FetchFailed"
	// ReasonInvalidCommit means that a file of the latest commit is wrong, so none of it is applied.
	ReasonInvalidCommit = "InvalidCommit"
	// ReasonClaimed means that another GitSource declares one of the commit's objects.
	ReasonClaimed = "Claimed"
	// ReasonPruneRefused means that the commit would prune everything at once.
	ReasonPruneRefused = "PruneRefused"
	// ReasonObjectsPending means that the commit is applied, and some of its objects are on their way.
	ReasonObjectsPending = "ObjectsPending"
	// ReasonObjectsStalled means that the commit is applied, and one of its objects is Stalled.
	ReasonObjectsStalled = "ObjectsStalled"
)

// GitSourceSpec says where objects are declared, and how they are kept.
type GitSourceSpec struct {
	// URL is the repository's: https://HOST/PATH, http://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH.
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`

	// Ref is a branch, a tag, a full name such as refs/tags/v1, or a commit's whole hash. The default is the repository's default branch.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Ref string `json:"ref,omitempty"`

	// Path is a folder of YAML, or one with a kustomization. The default is the top of the repository.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Path string `json:"path,omitempty"`

	// Interval is the time between looks at the repository, in whole seconds. The default is 1m.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +optional
	Interval *metav1.Duration `json:"interval,omitempty"`

	// Prune deletes the objects that this source made once the commit no longer declares them, except Volumes and Snapshots.
	// +optional
	Prune bool `json:"prune,omitempty"`

	// PruneData has prune delete Volumes and Snapshots too, with their files.
	// +optional
	PruneData bool `json:"pruneData,omitempty"`

	// AllowPruneAll lets prune act on a commit that declares none of this source's objects.
	// +optional
	AllowPruneAll bool `json:"allowPruneAll,omitempty"`

	// Suspend stops fetching, applying and pruning. Edits by hand then stay.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// Secret names a Secret in this namespace. For HTTP it has token, and perhaps username
	// and ca.crt. For SSH it has ssh-privatekey and known_hosts.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Secret string `json:"secret,omitempty"`

	// WebhookSecret names a Secret whose token signs requests to /gitsources/NAMESPACE/NAME/webhook. Without it they are refused.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	WebhookSecret string `json:"webhookSecret,omitempty"`
}

// Health sums up an object of a GitSource in one word.
type Health string

// The states of health.
const (
	HealthReady Health = "Ready"
	// HealthResting is for an object that is rightly not ready, such as a paused or expired Sandbox.
	HealthResting Health = "Resting"
	HealthPending Health = "Pending"
	HealthStalled Health = "Stalled"
	// HealthKept is for an object that the commit no longer declares, and that was not pruned.
	HealthKept Health = "Kept"
)

// SyncedObject is an object that a GitSource has applied.
type SyncedObject struct {
	// Kind is the object's kind.
	Kind string `json:"kind"`

	// Name is the object's name.
	Name string `json:"name"`

	// UID tells it from a later object of that name, which is never pruned.
	// +optional
	UID types.UID `json:"uid,omitempty"`

	// File is where the repository declares it.
	// +optional
	File string `json:"file,omitempty"`

	// Digest is a checksum of that declaration.
	// +optional
	Digest string `json:"digest,omitempty"`

	// Adopted means that it was there before the source, which therefore never prunes it.
	// +optional
	Adopted bool `json:"adopted,omitempty"`

	// ExpiresAt is the earliest that a Sandbox's timeout can delete it. One that goes
	// after that is not made again until its declaration changes.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// Health is Ready, Resting, Pending, Stalled or Kept.
	Health Health `json:"health"`

	// Message says why it is not Ready.
	// +optional
	Message string `json:"message,omitempty"`
}

// GitSourceStatus is what a GitSource has done.
type GitSourceStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Commit is the last one that was applied.
	// +optional
	Commit string `json:"commit,omitempty"`

	// FetchedCommit is the latest that the ref was seen at. If it is not commit, the conditions say why.
	// +optional
	FetchedCommit string `json:"fetchedCommit,omitempty"`

	// SyncRequest is the last value of the annotation coppice.dev/sync-request that was acted on.
	// +optional
	SyncRequest string `json:"syncRequest,omitempty"`

	// Healthy counts the declared objects that are Ready or Resting, as in 3/4.
	// +optional
	Healthy string `json:"healthy,omitempty"`

	// Objects are those that it has applied and that are still its own.
	// +listType=atomic
	// +optional
	Objects []SyncedObject `json:"objects,omitempty"`

	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// GitSource keeps the objects in a folder of a git repository applied to its own namespace. Deleting it leaves them as they are.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=git,categories=coppice
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="the name labels its objects, so it can have at most 63 characters"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Healthy",type=string,JSONPath=`.status.healthy`
// +kubebuilder:printcolumn:name="Commit",type=string,JSONPath=`.status.commit`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.spec.url`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type GitSource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what it should be.
	Spec GitSourceSpec `json:"spec"`

	// Status is what was last observed.
	// +optional
	Status GitSourceStatus `json:"status,omitzero"`
}

// GitSourceList is a list of GitSources.
//
// +kubebuilder:object:root=true
type GitSourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GitSource `json:"items"`
}
