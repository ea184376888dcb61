//go:build linux && full

package freebsd

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/test/harness"
)

func TestACrashAfterAnyStepOfCreateOrDeleteLeavesOnlyTheOtherSandbox(t *testing.T) {
	c := newCrasher(t)
	var object *v1.Sandbox
	release := func() { c.d.release(object) }
	c.crashAtEachStep(operation{
		name: "create", leastSteps: 9, prepare: func() { object = newObject() }, recover: release,
		work: func(ctx context.Context) error { return c.start(ctx, object) },
	})
	volume := hostdriver.Mount{Source: openFolder(t, "kept"), Path: "/data"}
	c.crashAtEachStep(operation{
		name: "delete", leastSteps: 9, recover: release,
		prepare: func() {
			object = newObject()
			running := c.d.instance(object)
			must(t, errors.Join(running.Mount(t.Context(), volume), running.Freeze(t.Context())))
		},
		// The first pass kills, and the rest happens in the background.
		work: func(ctx context.Context) error {
			return harness.Poll(ctx, func() error { return c.d.ReleaseSandbox(ctx, object.UID) })
		},
	})
	c.finish()
}

func TestACrashAfterAnyStepOfPauseOrResumeLeavesEachProcessAsItWas(t *testing.T) {
	c := newCrasher(t)
	object := newObject()
	id := hostdriver.ID(c.d.reconcile(object).Instance)
	c.d.run(object, "setsid sleep 999 >/dev/null 2>&1 & sleep 999 >/dev/null 2>&1 & until [ $(pgrep -cx sleep) = 2 ]; do :; done; pkill -STOP -ox sleep")
	var stopped, moving []int
	harness.Eventually(t, func() error {
		if stopped, moving = c.processes(c.d.adopt(id)); len(stopped) != 1 || len(moving) != 2 {
			return fmt.Errorf("%v are stopped, and %v are not", stopped, moving)
		}
		return nil
	})
	paused := object.DeepCopy()
	paused.Status.Pause = &v1.PauseStatus{Memory: true}
	pause := func(ctx context.Context) error { _, err := c.d.PauseSandbox(ctx, paused, onlyBase); return err }
	requirePause := func() { must(t, errors.Join(pause(t.Context()), c.frozen(c.d.adopt(id)))) }
	resume := func() {
		c.host.on.Store(false)
		c.d.reconcile(object)
		if nowStopped, nowMoving := c.processes(c.d.adopt(id)); !slices.Equal(nowStopped, stopped) || !slices.Equal(nowMoving, moving) {
			t.Fatalf("%v are stopped and %v are not, where it was %v and %v", nowStopped, nowMoving, stopped, moving)
		}
	}
	for name, recover := range map[string]func(){"a resume": resume, "a pause": func() { requirePause(); resume() }} {
		c.crashAtEachStep(operation{name: "pause, before " + name, leastSteps: 4, work: pause, recover: recover})
		c.crashAtEachStep(operation{
			name: "resume, before " + name, leastSteps: 2, prepare: requirePause, recover: recover,
			work: func(ctx context.Context) error { return c.start(ctx, object) },
		})
	}

	// How many steps come before the brake depends on timing, so this crash goes by name.
	c.d.stop()
	c.host.on.Store(true)
	c.d = c.serve(c.host, func(step string) {
		if step == "brake jail" {
			runtime.Goexit()
		}
	})
	var working sync.WaitGroup
	working.Go(func() { t.Errorf("a pause ended without the brake: %v", pause(t.Context())) })
	working.Wait()
	c.d.stop()
	c.d = c.serve(c.host, nil)
	if resume(); c.braked() {
		t.Error("the brake was left on")
	}
	c.finish()
}

func TestACrashAfterAnyStepOfMountOrUnmountLeavesTheMountWholeOrGone(t *testing.T) {
	c := newCrasher(t)
	object := newObject()
	id := hostdriver.ID(c.d.reconcile(object).Instance)
	volume := hostdriver.Mount{Source: openFolder(t, "found"), Path: "/new/data", ReadOnly: true}
	mount := func(ctx context.Context) error { return c.d.adopt(id).Mount(ctx, volume) }
	unmount := func(ctx context.Context) error { return c.d.adopt(id).Unmount(ctx, volume) }
	again := func() {
		c.d.reconcile(object)
		listed, err := c.d.adopt(id).Mounts(t.Context())
		must(t, err)
		c.d.prints(t, object, "cat /new/data/note 2>/dev/null || true", strings.Repeat("found", len(listed)))
		if held := fmt.Sprint(c.Inventory()); strings.Contains(held, "descriptors") {
			t.Errorf("the host has %s", held)
		}
		must(t, mount(t.Context()))
		requireMounts(t, c.d.adopt(id), volume)
		must(t, unmount(t.Context()))
	}
	c.crashAtEachStep(operation{name: "mount", leastSteps: 3, work: mount, recover: again})
	c.crashAtEachStep(operation{name: "unmount", leastSteps: 1, prepare: func() { must(t, mount(t.Context())) }, work: unmount, recover: again})
	c.finish()
}

func TestACrashAfterAnyStepOfSnapshotOrForkLosesNoFileAndLeavesNothing(t *testing.T) {
	c := newCrasher(t)
	var snapshot *v1.Snapshot
	var fork *v1.Sandbox
	name := func() {
		snapshot = snapshotNamed(string(hostdriver.NewID()))
		snapshot.Spec.Sandbox = c.bystander.Name
	}
	newFork := func() {
		fork = newObject()
		fork.Spec.Template, fork.Spec.Snapshot = "", snapshot.Name
	}
	take := func(ctx context.Context) error {
		return harness.Poll(ctx, func() error { return c.d.take(ctx, snapshot, c.bystander) })
	}
	drop := func(ctx context.Context) error {
		return harness.Poll(ctx, func() error { return c.d.ReleaseSnapshot(snapshot.UID) })
	}
	useFork := func() {
		must(t, c.start(t.Context(), fork))
		c.d.prints(t, fork, "cat ~/note", "kept")
		c.d.release(fork)
	}
	c.crashAtEachStep(operation{name: "snapshot", leastSteps: 2, prepare: name, work: take, recover: func() {
		must(t, take(t.Context()))
		newFork()
		useFork()
		must(t, drop(t.Context()))
	}})
	c.crashAtEachStep(operation{
		name: "deleting a forked snapshot", leastSteps: 2, work: drop,
		prepare: func() {
			name()
			newFork()
			must(t, errors.Join(take(t.Context()), c.start(t.Context(), fork)))
		},
		recover: func() { must(t, drop(t.Context())); useFork() },
	})
	name()
	must(t, take(t.Context()))
	c.crashAtEachStep(operation{
		name: "fork", leastSteps: 9, prepare: newFork, recover: useFork,
		work: func(ctx context.Context) error { return c.start(ctx, fork) },
	})
	c.finish()
}
