package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ColdCopy describes an archive in cold storage.
type ColdCopy struct {
	// Key is the archive's name in the bucket.
	Key string `json:"key"`

	// SizeBytes is the archive's length.
	SizeBytes int64 `json:"sizeBytes"`

	// SHA256 is the archive's checksum, in hex.
	SHA256 string `json:"sha256"`

	// Since is when the local copy went.
	Since metav1.Time `json:"since"`
}

// SnapshotImport says that a Snapshot's files come from an archive that `coppice import` uploads.
type SnapshotImport struct {
	// SHA256 is the checksum, in hex, that the archive must have.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	// +optional
	SHA256 string `json:"sha256,omitempty"`
}

// Condition reasons of archives.
const (
	// ReasonRetrieving means that files are on their way back from cold storage.
	ReasonRetrieving = "Retrieving"
	// ReasonColdStorageError means that the bucket is down, full or gave damaged bytes. Nothing is lost, and it is tried again.
	ReasonColdStorageError = "ColdStorageError"
	// ReasonAwaitingUpload means that the object waits for its archive or disk image.
	ReasonAwaitingUpload = "AwaitingUpload"
)
