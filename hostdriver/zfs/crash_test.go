//go:build linux

package zfs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

// test/faults crashes each operation at each of its steps in turn. Here one life crashes once at each step.

type crash struct{}

// crashes reports whether work was cut short. The code under test cleans up in no deferred call, so a panic leaves what a kill would.
func crashes(work func()) (crashed bool) {
	defer func() {
		caught := recover()
		if crashed = caught == (crash{}); caught != nil && !crashed {
			panic(caught)
		}
	}()
	work()
	return false
}

// life passes through every step. Each part that it hands to do can be repeated, as the daemon's would be.
func life(t *testing.T, do func(func(installation))) {
	ctx := t.Context()
	const quota = 16 * mebibyte
	var image, root string
	disk, fork, volume := hostdriver.NewID(), hostdriver.NewID(), hostdriver.NewID()
	first, second, written := hostdriver.NewID(), hostdriver.NewID(), hostdriver.NewID()
	lacks := func(ids []hostdriver.ID, id hostdriver.ID) bool { return !slices.Contains(ids, id) }
	take := func(id hostdriver.ID, note string) {
		leaveNote(t, root, note)
		do(func(i installation) {
			if lacks(must(i.Snapshots().List(ctx))(t), id) {
				check(t, i.Snapshots().Take(ctx, id, disk))
			}
		})
	}
	restore := func(id hostdriver.ID, note string) {
		leaveNote(t, root, "later")
		do(func(i installation) {
			if readNote(t, must(i.Open(ctx, disk, image))(t).Path) == "later" {
				check(t, i.Snapshots().Restore(ctx, disk, id, image, quota))
			}
		})
		requireNote(t, root, note)
	}

	for range 2 {
		do(func(i installation) { image = must(i.images.Build(ctx, "base", nil))(t).Digest })
	}
	do(func(i installation) {
		if lacks(must(i.List(ctx))(t), disk) {
			must(i.Create(ctx, disk, image, quota))(t)
		}
		root = must(i.Open(ctx, disk, image))(t).Path
	})
	take(first, "first")
	take(second, "second")
	restore(second, "second")
	restore(first, "first")
	do(func(i installation) { check(t, i.SetQuota(ctx, disk, 2*quota)) })
	do(func(i installation) {
		if lacks(must(i.List(ctx))(t), fork) {
			must(i.Snapshots().Clone(ctx, fork, second, image, quota))(t)
		}
	})
	do(func(i installation) { check(t, i.Destroy(ctx, disk)) })
	do(func(i installation) { check(t, i.Snapshots().Destroy(ctx, second)) })
	do(func(i installation) { requireNote(t, must(i.Snapshots().Quarantine(ctx, first))(t), "first") })
	do(func(i installation) { requireNote(t, must(i.Quarantine(ctx, fork))(t), "second") })
	do(func(i installation) {
		if lacks(must(i.Snapshots().List(ctx))(t), written) {
			check(t, i.Snapshots().Write(ctx, written, image, quota, func(hostdriver.Layer) error { return nil }))
		}
	})
	do(func(i installation) { check(t, i.Snapshots().Destroy(ctx, written)) })
	do(func(i installation) {
		if _, err := i.Volumes().Open(ctx, volume); errors.Is(err, hostdriver.ErrNotFound) {
			must(i.Volumes().Create(ctx, volume, quota))(t)
		}
	})
	do(func(i installation) { check(t, i.Volumes().Destroy(ctx, volume)) })
	do(func(i installation) {
		left := slices.Concat(must(i.List(ctx))(t), must(i.Snapshots().List(ctx))(t), must(i.Volumes().List(ctx))(t))
		scratch := must(fs.Glob(os.DirFS(i.config.ImageDir), ".scratch*"))(t)
		lent := must(fs.Glob(os.DirFS(i.config.Dir), "zfs/lent/*"))(t)
		if len(left)+len(scratch)+len(lent) > 0 {
			t.Errorf("there are %q, %q and %q", left, scratch, lent)
		}
	})
	do(func(i installation) { check(t, i.Purge(ctx)) })
}

func leaveNote(t *testing.T, folder, text string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(folder, "note"), []byte(text), 0o600))
}

func readNote(t *testing.T, folder string) string {
	t.Helper()
	return string(must(os.ReadFile(filepath.Join(folder, "note")))(t))
}

func requireNote(t *testing.T, folder, want string) {
	t.Helper()
	if got := readNote(t, folder); got != want {
		t.Fatalf("the note in %s reads %q, not %q", folder, got, want)
	}
}

func TestALifeThatCrashesAtEveryStepLosesNothingAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	config, seen := s.config(), map[string]bool{}
	config.Step = func(name string) {
		if !seen[name] {
			seen[name] = true
			panic(crash{})
		}
	}
	i, restarted := s.open(t, config), false
	life(t, func(work func(installation)) {
		for crashes(func() {
			// After a crash in a purge, it is the purge that is repeated.
			if restarted && !seen["purge fork"] {
				must(i.Maintain(t.Context()))(t)
			}
			restarted = false
			work(i)
		}) {
			i, restarted = s.open(t, config), true
		}
	})
	if len(seen) < 40 {
		t.Errorf("the steps are only %v", seen)
	}
	requireNothingLeft(t, s)
}

func TestAPurgeStraightAfterACrashLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	for _, step := range []string{"record image dataset", "fill draft", "snapshot draft", "create installation dataset", "clone replacement"} {
		config := s.config()
		config.Step = func(name string) {
			if name == step {
				panic(crash{})
			}
		}
		i := s.open(t, config)
		if !crashes(func() { life(t, func(work func(installation)) { work(i) }) }) {
			t.Fatalf("%q was not reached", step)
		}
		config.Dataset, config.Step = "", nil
		if err := s.open(t, config).Purge(t.Context()); err != nil {
			t.Fatal(fmt.Errorf("after %q: %w", step, err))
		}
		requireNothingLeft(t, s)
	}
}
