package reconcilers

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/bucket"
)

// probeDue asks a failing bucket often at first, and then as seldom as a healthy one.
func (k *bucketKeeper) probeDue(suspect bool) bool {
	waited := time.Since(k.probedAt)
	if k.probeErr == nil {
		return suspect || waited >= bucketProbeInterval
	}
	return waited >= min(time.Since(k.answeredAt)/8, bucketProbeInterval)
}

func (k *bucketKeeper) probe(ctx context.Context, spec bucket.Spec) {
	k.probedSpec, k.probedAt = spec, time.Now()
	keysErr := spec.Keys.Check()
	if keysErr != nil {
		// An rclone may run on earlier keys, and a refusal shows that its server has not hung.
		spec.Keys = bucket.Keys{AccessKey: "missing", SecretKey: "missing"}
	}
	client, err := bucket.Open(spec.Place, spec.Keys)
	if err != nil {
		k.probeErr = err
		return
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, bucketProbeTimeout)
	defer cancel()
	if k.probeErr = client.Probe(ctx); k.probeErr != nil && ctx.Err() != nil {
		k.silences++
	} else {
		k.silences = 0
	}
	if keysErr != nil {
		k.probeErr = fmt.Errorf("%w, since %v: correct the Secret", bucket.ErrDenied, keysErr)
	} else if k.probeErr == nil {
		k.answeredAt = time.Now()
	}
}

// bucketFailure puts an explained error of a bucket's into status.
func bucketFailure(err error) *Failure {
	switch {
	case errors.Is(err, bucket.ErrUnreachable):
		return &Failure{Reason: v1.ReasonBucketUnreachable, Message: err.Error()}
	case errors.Is(err, bucket.ErrDenied):
		return stalled(v1.ReasonBucketDenied, "%v", err)
	case errors.Is(err, bucket.ErrNoBucket):
		return stalled(v1.ReasonBucketNotFound, "%v", err)
	}
	return &Failure{Reason: v1.ReasonBucketRefused, Message: err.Error()}
}
