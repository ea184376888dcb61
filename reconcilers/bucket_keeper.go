package reconcilers

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/bucket"
)

const (
	bucketLookInterval = 2 * time.Second
	// bucketProbeInterval is that of a healthy bucket, whose owner may pay for each request.
	bucketProbeInterval = 15 * time.Second
	bucketProbeTimeout  = 8 * time.Second
	// silencesOfHungBucket is how many probes in a row must time out before rclone is ended.
	silencesOfHungBucket = 2
	// mostFailedFetches is well short of where rclone gives up on a changed file. Its next start completes the file.
	mostFailedFetches = 3
	// slowestHurry spaces the attempts to send a file that the bucket keeps refusing.
	slowestHurry = time.Minute
	// maxUnsentFiles counts their folders too. It bounds rclone's records and memory, which no quota covers.
	maxUnsentFiles = 20_000
)

// bucketKeeper keeps one bucket's rclone running with the current spec, and judges its health.
type bucketKeeper struct {
	*bucketMount

	source string
	// pruned means that no earlier run's mount is left.
	pruned bool

	probedSpec bucket.Spec
	probedAt   time.Time
	probeErr   error
	answeredAt time.Time
	silences   int

	logOffset     int64
	failedFetches int
	unsent        map[string]bool
	// inherited are the unsent files that rclone found at its start. It sends them without updating its listings.
	inherited []string
	// refused has the cause for each unsent file whose upload has failed.
	refused map[string]string
	// backlogged lasts from maxUnsentFiles until none is left.
	backlogged bool

	hurriedAt  time.Time
	hurryPause time.Duration
}

func (k *bucketKeeper) run(ctx context.Context) {
	k.source, k.refused, k.answeredAt = k.mount.Point(), map[string]string{}, time.Now()
	for ctx.Err() == nil {
		k.mu.Lock()
		spec := k.spec
		k.mu.Unlock()
		health := k.look(ctx, spec)
		if ctx.Err() != nil {
			return
		}
		k.report(health)
		k.pruned = k.pruned || k.mount.Prune() == nil
		select {
		case <-ctx.Done():
		case <-k.respecified:
		case <-time.After(bucketLookInterval):
		}
	}
}

func (k *bucketKeeper) report(health *Failure) {
	k.mu.Lock()
	// A network error's words vary from try to try, and status must not.
	same := health == k.health || health != nil && k.health != nil && health.Reason == k.health.Reason &&
		(health.Message == k.health.Message || health.Reason == v1.ReasonBucketUnreachable)
	if !same {
		k.health = health
	}
	k.mu.Unlock()
	if source := k.mount.Point(); !same || source != k.source {
		k.source, k.pruned = source, false
		k.changed()
	}
}

func (k *bucketKeeper) look(ctx context.Context, spec bucket.Spec) *Failure {
	trouble := k.mount.Trouble(k.logOffset, spec.Keys)
	k.logOffset = trouble.Next
	lingering, err := k.countUnsent(spec.Place, trouble.Uploads)
	if err != nil {
		return &Failure{Reason: v1.ReasonHostError, Message: "reading the bucket's cache: " + err.Error()}
	}
	if k.failedFetches += trouble.Fetches; len(k.unsent) == 0 {
		k.failedFetches = 0
	} else if k.failedFetches >= mostFailedFetches {
		k.stop(ctx)
	}
	spec.ReadOnly = spec.ReadOnly || k.backlogged
	serves := k.mount.Serves(spec)
	if spec != k.probedSpec || k.probeDue(!serves || trouble.Any) {
		k.probe(ctx, spec)
	}
	if k.probeErr != nil {
		// Only rclone's end frees the processes that wait for it, so that their sandboxes can pause or end.
		if ctx.Err() == nil && (k.silences >= silencesOfHungBucket || k.backlogged && !serves) {
			k.stop(ctx)
		}
		k.hurryPause = 0
		return bucketFailure(k.probeErr)
	}
	if !serves {
		if failure := k.start(ctx, spec); failure != nil {
			return failure
		}
	} else {
		k.hurry(ctx, lingering)
	}
	switch {
	case len(k.refused) > 0:
		return &Failure{Reason: v1.ReasonBucketRefused, Message: "the bucket refuses writes, which are kept on the host and sent again: " +
			"check that it has room, and that the keys may write. The daemon's log has the file and its answer"}
	case k.backlogged:
		return &Failure{Reason: v1.ReasonUnsentWrites, Message: fmt.Sprintf("%d files and folders were waiting to be sent, so the Volume is read-only until the bucket has them all", maxUnsentFiles)}
	}
	return nil
}

// countUnsent returns the files that were unsent at the last look too.
func (k *bucketKeeper) countUnsent(place bucket.Place, failed map[string]string) (lingering []string, err error) {
	paths, more, err := k.mount.Unsent(place, maxUnsentFiles)
	if err != nil {
		return nil, err
	}
	unsent := make(map[string]bool, len(paths))
	for _, path := range paths {
		unsent[path] = true
		// rclone's log has a replacement character for each byte that is not UTF-8.
		if cause, found := failed[string([]rune(path))]; found {
			if len(k.refused) == 0 {
				slog.Warn("a write has not reached its bucket, and will be sent again", "volume", k.id, "bucket", place.Bucket, "file", path, "cause", cause)
			}
			k.refused[path] = cause
		}
	}
	maps.DeleteFunc(k.refused, func(path, _ string) bool { return !unsent[path] })
	before := len(k.inherited)
	if k.inherited = slices.DeleteFunc(k.inherited, func(path string) bool { return !unsent[path] }); len(k.inherited) < before {
		k.mount.Refresh()
	}
	k.backlogged = more || k.backlogged && len(paths) > 0
	lingering = slices.DeleteFunc(paths, func(path string) bool { return !k.unsent[path] })
	k.unsent = unsent
	return lingering, nil
}

func (k *bucketKeeper) start(ctx context.Context, spec bucket.Spec) *Failure {
	if err := bucket.CheckHost(); err != nil {
		return stalled(v1.ReasonUnsupported, "this host cannot mount buckets, since %v: run `%s`", err, bucket.HostFix)
	}
	cache, err := k.host.driver.Volumes().Open(ctx, k.id)
	if err == nil {
		err = k.mount.Start(ctx, spec, cache, k.host.reached)
	}
	if err != nil {
		return &Failure{Reason: v1.ReasonHostError, Message: "mounting the bucket: " + err.Error()}
	}
	k.logOffset, k.hurryPause, k.inherited = 0, 0, slices.Collect(maps.Keys(k.unsent))
	// A file that has been read does get its listing updated.
	k.hurry(ctx, k.inherited)
	return nil
}

func (k *bucketKeeper) stop(ctx context.Context) {
	k.failedFetches = 0
	if err := k.mount.Stop(ctx); err != nil {
		slog.Error("the rclone of a failing bucket could not be ended", "volume", k.id, "error", err)
	}
}

func (k *bucketKeeper) hurry(ctx context.Context, lingering []string) {
	if len(lingering) == 0 {
		k.hurryPause = 0
		return
	}
	if time.Since(k.hurriedAt) < k.hurryPause {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, bucketProbeTimeout)
	defer cancel()
	k.mount.Hurry(ctx, lingering)
	k.hurriedAt, k.hurryPause = time.Now(), min(2*k.hurryPause+bucketLookInterval, slowestHurry)
}
