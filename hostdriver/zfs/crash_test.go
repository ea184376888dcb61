//go:build linux

package zfs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

type crash struct{}

// crashAt runs work until it reaches a step. The code under test cleans up in no deferred call, so a panic leaves what a kill would.
func crashAt(t *testing.T, s site, config hostdriver.Config, step string, work func(installation)) {
	t.Helper()
	config.Step = func(name string) {
		if name == step {
			panic(crash{})
		}
	}
	defer func() {
		if caught := recover(); caught != (crash{}) {
			t.Fatalf("%q was not reached: %v", step, caught)
		}
	}()
	work(s.open(t, config))
}

// life passes through every step.
func life(t *testing.T, i installation) {
	ctx := t.Context()
	image := must(i.images.Build(ctx, "base", nil))(t).Digest
	must(i.images.Build(ctx, "base", nil))(t)
	id, _ := i.newDisk(t, image, 16*mebibyte)
	check(t, i.SetQuota(ctx, id, 20*mebibyte))
	unmount(t, i.dataset("/disks/"+string(id)))
	must(i.Maintain(ctx))(t)
	check(t, i.Destroy(ctx, id))
	id, _ = i.newDisk(t, image, 16*mebibyte)
	must(i.Quarantine(ctx, id))(t)
	check(t, i.Purge(ctx))
}

func TestACrashAfterAnyStepLeavesOnlyWhatIsListedOrCleared(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	config := s.config()
	var steps []string
	config.Step = func(name string) {
		if !slices.Contains(steps, name) {
			steps = append(steps, name)
		}
	}
	life(t, s.open(t, config))
	if len(steps) < 20 {
		t.Fatalf("the steps are only %q", steps)
	}
	for _, step := range steps {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			ctx, s := t.Context(), newSite(t, 64*mebibyte)
			check(t, os.Truncate(filepath.Join(s.source, "ballast"), 1))
			config := s.config()
			crashAt(t, s, config, step, func(i installation) { life(t, i) })

			// What the daemon does at its next start.
			i := s.open(t, config)
			must(i.Maintain(ctx))(t)
			for _, id := range must(i.List(ctx))(t) {
				check(t, i.Destroy(ctx, id))
			}
			for _, image := range must(i.images.List(ctx))(t) {
				id, _ := i.newDisk(t, image.Digest, 16*mebibyte)
				check(t, i.Destroy(ctx, id))
			}
			must(i.images.Build(ctx, "base", nil))(t)

			// Three for the installation, and three for the image with its folder.
			left := slices.DeleteFunc(s.datasets(t), func(name string) bool { return strings.Contains(name, "/quarantine/") })
			scratch := must(filepath.Glob(filepath.Join(config.ImageDir, ".scratch*")))(t)
			if len(left) != 6 || len(scratch) > 0 {
				t.Errorf("there are %q and %q", left, scratch)
			}
			check(t, i.Purge(ctx))
			requireNothingLeft(t, s)
		})
	}
}

func TestAPurgeStraightAfterACrashLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	for _, step := range []string{"record image dataset", "fill draft", "snapshot draft", "create installation dataset", "clone image"} {
		config := s.config()
		crashAt(t, s, config, step, func(i installation) { life(t, i) })
		config.Dataset = ""
		if err := s.open(t, config).Purge(t.Context()); err != nil {
			t.Fatal(fmt.Errorf("after %q: %w", step, err))
		}
		requireNothingLeft(t, s)
	}
}
