package v1

// AnnotationDiscardUnsentWrites, set to "true" on a Volume of a bucket, lets its deletion drop what the bucket has not taken.
const AnnotationDiscardUnsentWrites = "coppice.dev/discard-unsent-writes"

// Condition reasons of buckets.
const (
	// ReasonConnecting means that a bucket has not been mounted yet.
	ReasonConnecting = "Connecting"
	// ReasonBucketUnreachable means that the bucket's server does not answer.
	ReasonBucketUnreachable = "BucketUnreachable"
	// ReasonBucketDenied means that the keys are mistyped, or that the bucket refuses them.
	ReasonBucketDenied = "BucketDenied"
	// ReasonBucketNotFound means that the server has no such bucket.
	ReasonBucketNotFound = "BucketNotFound"
	// ReasonBucketRefused means that the bucket refuses requests for another cause, such as being full.
	ReasonBucketRefused = "BucketRefused"
	// ReasonUnsentWrites means that the host holds writes that must reach the bucket before anything else happens.
	ReasonUnsentWrites = "UnsentWrites"
)
