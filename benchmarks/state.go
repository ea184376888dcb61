package main

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const (
	stateRounds    = 60
	snapshotRounds = 20
	manyForks      = 500
	forksCompared  = 50
)

// compared gives the medians of two contenders, and their ratio.
func compared(name string, took timings, contender, yardstick string, target float64) []figure {
	return []figure{
		measured(name+": "+contender+", median", median(took[contender]), "ms"),
		measured(name+": "+yardstick+", median", median(took[yardstick]), "ms"),
		measured(name+": ratio of the medians", median(took[contender])/median(took[yardstick]), "x "+yardstick).atMost(target),
	}
}

func measureState(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	if err := setPool(ctx, d, pool); err != nil {
		return nil, err
	}
	resumes, err := drive(ctx, d, "state.ts", "resume", stateRounds, pool)
	if err != nil {
		return nil, err
	}
	figures := compared("resume", resumes, "resume", "create", 1)

	snapshots, err := drive(ctx, d, "state.ts", "snapshot", snapshotRounds, pool)
	if err != nil {
		return nil, err
	}
	figures = append(figures, compared("snapshot", snapshots, "full", "empty", 2)...)
	for _, name := range []string{"beside a writer", "of a writer"} {
		figures = append(figures,
			measured("snapshot: "+name+", median", median(snapshots[name]), "ms"), measured("snapshot: "+name+", slowest", quantile(snapshots[name], 1), "ms"))
	}

	snapshot, err := snapshotWithData(ctx, d, v1.SnapshotSpec{Warm: pool})
	if err != nil {
		return nil, err
	}
	forks, err := drive(ctx, d, "state.ts", "fork", stateRounds, 2*pool, snapshot.ID())
	if err != nil {
		return nil, err
	}
	return append(figures, compared("warm fork", forks, "fork", "create", 1.2)...), nil
}

func measureForks(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	if err := setPool(ctx, d, 0); err != nil {
		return nil, err
	}
	snapshot, err := snapshotWithData(ctx, d, v1.SnapshotSpec{})
	if err != nil {
		return nil, err
	}
	before, err := diskInUse(ctx, d)
	if err != nil {
		return nil, err
	}
	// Any error ends the script, and the rig with it.
	took, err := drive(ctx, d, "state.ts", "forks", manyForks, 0, snapshot.ID())
	if err != nil {
		return nil, err
	}
	after, err := diskInUse(ctx, d)
	ends := timings{"first 50": took["fork"][:forksCompared], "last 50": took["fork"][manyForks-forksCompared:]}
	return append(compared("500 forks", ends, "last 50", "first 50", 1.5),
		measured("500 forks: disk for each", float64(after-before)/manyForks/mebibyte, "MiB").atMost(1)), err
}

// sandboxWithData has 62 MiB in a thousand files, and a memory limit that lets hundreds of forks in.
func sandboxWithData(ctx context.Context, d *harness.Daemon) (*v1.Sandbox, error) {
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{Resources: v1.Resources{Memory: new(resource.MustParse("128Mi"))}}}
	if err := d.CreateSandbox(ctx, sandbox); err != nil {
		return nil, err
	}
	result, err := d.Shell(ctx, sandbox, "set -e; head -c 24000000 /dev/urandom | base64 >data; mkdir parts; split -a 3 -b 32768 data parts/; sync")
	if err == nil && result.ExitCode != 0 {
		err = errors.New(result.String())
	}
	return sandbox, err
}

func snapshotWithData(ctx context.Context, d *harness.Daemon, spec v1.SnapshotSpec) (*v1.Snapshot, error) {
	sandbox, err := sandboxWithData(ctx, d)
	if err != nil {
		return nil, err
	}
	spec.Sandbox = sandbox.Name
	return snapshotUntil(ctx, d, spec, isTaken)
}

func isTaken(snapshot *v1.Snapshot) bool {
	return meta.IsStatusConditionTrue(snapshot.Status.Conditions, v1.ConditionReady)
}

func snapshotUntil(ctx context.Context, d *harness.Daemon, spec v1.SnapshotSpec, done func(*v1.Snapshot) bool) (*v1.Snapshot, error) {
	snapshot := &v1.Snapshot{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "bench-"}, Spec: spec}
	if err := d.Client.Create(ctx, snapshot); err != nil {
		return nil, err
	}
	return snapshot, harness.Poll(ctx, func() error {
		if err := d.Reread(ctx, snapshot); err != nil || done(snapshot) {
			return err
		}
		return fmt.Errorf("snapshot %s has %+v", snapshot.Name, snapshot.Status.Conditions)
	})
}
