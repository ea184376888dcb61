package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const (
	busyTurns      = 3
	createsPerTurn = 40
	// bucketSize holds the template's image, and the few archives that exist at once.
	bucketSize = 2 << 30
	// mostRounds bounds each loop of the background load.
	mostRounds = 10000
)

// measureBusy times warm creates with and without snapshots and archives under way.
func measureBusy(ctx context.Context, d *harness.Daemon) (figures []figure, err error) {
	s3, err := harness.StartS3(ctx, bucketSize)
	if err != nil {
		return nil, err
	}
	// The daemon goes first, or it would wait for the bucket.
	defer func() { err = errors.Join(err, d.Stop(), s3.Close()) }()
	d.Flags = []string{"--cold-endpoint", s3.Endpoint, "--cold-bucket", s3.Bucket}
	d.Options.Env = []string{"COPPICE_COLD_ACCESS_KEY_ID=" + s3.AccessKey, "COPPICE_COLD_SECRET_ACCESS_KEY=" + s3.SecretKey}
	if err := d.Restart(ctx); err != nil {
		return nil, err
	}
	source, err := sandboxWithData(ctx, d)
	if err != nil {
		return nil, err
	}
	snapshots := &load{spec: v1.SnapshotSpec{Sandbox: source.Name}, done: isTaken}
	archives := &load{
		spec: v1.SnapshotSpec{Sandbox: source.Name, ColdAfter: &metav1.Duration{Duration: time.Millisecond}},
		done: func(snapshot *v1.Snapshot) bool { return snapshot.Status.Cold != nil },
	}
	// This one stays, so that the image is sent once, before the clock starts.
	if _, err := snapshotUntil(ctx, d, archives.spec, archives.done); err != nil {
		return nil, err
	}
	if err := setPool(ctx, d, pool); err != nil {
		return nil, err
	}

	took := timings{}
	for range busyTurns {
		for _, turn := range []struct {
			name  string
			loads []*load
		}{{"quiet", nil}, {"busy", []*load{snapshots, archives}}} {
			creates, err := createsBeside(ctx, d, turn.loads)
			if err != nil {
				return nil, err
			}
			took[turn.name] = append(took[turn.name], creates...)
		}
	}
	return append(compared("warm create", took, "busy", "quiet", 2),
		measured("warm create: busy, 95th percentile", quantile(took["busy"], 0.95), "ms"),
		measured("snapshots taken meanwhile", snapshots.rounds, "snapshots"), measured("archives made meanwhile", archives.rounds, "archives"),
	), nil
}

// A load makes a snapshot, waits until it is done and deletes it, over and over.
type load struct {
	spec   v1.SnapshotSpec
	done   func(*v1.Snapshot) bool
	rounds float64
}

func createsBeside(ctx context.Context, d *harness.Daemon, loads []*load) ([]float64, error) {
	var enough atomic.Bool
	var group errgroup.Group
	for _, l := range loads {
		group.Go(func() error {
			for ; !enough.Load() && l.rounds < mostRounds; l.rounds++ {
				snapshot, err := snapshotUntil(ctx, d, l.spec, l.done)
				if err := errors.Join(err, d.Client.Delete(ctx, snapshot)); err != nil {
					return err
				}
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
	}
	took, err := drive(ctx, d, "state.ts", "create", createsPerTurn, pool)
	enough.Store(true)
	return took["create"], errors.Join(err, group.Wait())
}
