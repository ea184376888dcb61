package hostapi

import (
	"context"
	"errors"
	"io"
	"time"
)

// MaxUploadBytes bounds an upload as it is sent. A copy step is also bounded by its template's disk.
const MaxUploadBytes = 4 << 30

var (
	// ErrNoBuild means that the host keeps no such build, or has yet to see the spec that names it.
	ErrNoBuild = errors.New("no such build")
	// ErrUploadRefused means a malformed key or a body over MaxUploadBytes. The message says which.
	ErrUploadRefused = errors.New("the upload is refused")
	// ErrNoRoom means that the host's disk is too full for an upload.
	ErrNoRoom = errors.New("the host has no room for the upload")
)

// Templates serves the files that builds take, and what builds print.
type Templates interface {
	// HasUpload reports whether a namespace has an upload, and keeps it for another day if so.
	HasUpload(ctx context.Context, namespace, key string) (bool, error)
	// PutUpload stores a tar, plain or gzipped, whole or not at all. It is kept
	// while a Template's copy step names the key, and otherwise for a day.
	PutUpload(ctx context.Context, namespace, key string, tar io.Reader) error
	// Builds lists a namespace's retained builds, newest first.
	Builds(ctx context.Context, namespace string) ([]Build, error)
	// BuildLog returns a build and up to limit of its entries, from offset on. With wait, it returns
	// only when there is such an entry or the build has ended. An ended build gets no more entries.
	BuildLog(ctx context.Context, namespace, id string, offset, limit int, wait bool) (Build, []BuildEntry, error)
}

// Build is one build of a template.
type Build struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Template  string `json:"template"`
	// Phase is as v1.BuildPhase.
	Phase string `json:"phase"`
	// Step, Message and Output say where and why it failed, as in v1.BuildStatus.
	Step    string `json:"step,omitempty"`
	Message string `json:"message,omitempty"`
	Output  string `json:"output,omitempty"`
	// Revision is the digest that it gave.
	Revision  string    `json:"revision,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	// FinishedAt is zero until it has ended.
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

// BuildEntry is one line of a build's log. Its text may come from the sandbox, and has no control character but tabs.
type BuildEntry struct {
	Time time.Time `json:"time"`
	// Level is info or error.
	Level   string `json:"level"`
	Step    string `json:"step,omitempty"`
	Message string `json:"message"`
}
