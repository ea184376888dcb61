//go:build linux

package zfs_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func (i installation) take(t *testing.T, disk hostdriver.ID) hostdriver.ID {
	t.Helper()
	id := hostdriver.NewID()
	check(t, i.Snapshots().Take(t.Context(), id, disk))
	return id
}

func (i installation) fork(t *testing.T, snapshot hostdriver.ID, image string) (hostdriver.ID, string) {
	t.Helper()
	id := hostdriver.NewID()
	return id, must(i.Snapshots().Clone(t.Context(), id, snapshot, image, 16*mebibyte))(t).Path
}

func TestADeadSourceKeepsOnlyWhatItsSnapshotsHold(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t, 64*mebibyte)
	i, image := s.install(t)
	before := s.datasets(t)
	holds := func(mebibytes int64) {
		t.Helper()
		used := must(strconv.ParseInt(tool(t, "zfs", "get", "-Hp", "-o", "value", "used", i.dataset("/disks")), 10, 64))(t)
		if used/(2*mebibyte) != mebibytes/2 {
			t.Fatalf("the disks hold %d bytes, not %d MiB", used, mebibytes)
		}
	}
	source, root := i.newDisk(t, image, 16*mebibyte)
	var snapshots []hostdriver.ID
	for n := range 4 {
		check(t, write(filepath.Join(root, strconv.Itoa(n)), 2*mebibyte))
		if n < 3 {
			snapshots = append(snapshots, i.take(t, source))
		}
	}
	fork, _ := i.fork(t, snapshots[1], image)
	check(t, i.Destroy(ctx, source))
	holds(6)
	check(t, i.Snapshots().Destroy(ctx, snapshots[2]))
	holds(4)
	check(t, i.Snapshots().Destroy(ctx, snapshots[1]))
	holds(4)
	i = s.open(t, i.config)
	check(t, i.Destroy(ctx, fork))
	holds(2)
	requireError(t, i.images.Remove(ctx, image), "is in use")
	check(t, i.Snapshots().Destroy(ctx, snapshots[0]))
	if after := s.datasets(t); !slices.Equal(after, before) {
		t.Errorf("%q became %q", before, after)
	}
	check(t, i.images.Remove(ctx, image))
}

func TestForksAreMadeWhileTheirSourceIsRestored(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t, 64*mebibyte)
	i, image := s.install(t)
	before := s.datasets(t)
	source, root := i.newDisk(t, image, 16*mebibyte)
	leaveNote(t, root, "first")
	first, second := i.take(t, source), i.take(t, source)
	var workers sync.WaitGroup
	work := func(do func() error) {
		workers.Go(func() {
			err := do()
			if repairs, upkeepErr := i.Maintain(ctx); err != nil || upkeepErr != nil || len(repairs) > 0 {
				t.Errorf("got %v, and then %q, %v", err, repairs, upkeepErr)
			}
		})
	}
	forks := []hostdriver.ID{hostdriver.NewID(), hostdriver.NewID(), hostdriver.NewID()}
	work(func() error { return i.Snapshots().Restore(ctx, source, first, image, 16*mebibyte) })
	for _, id := range forks {
		work(func() error {
			_, err := i.Snapshots().Clone(ctx, id, first, image, 16*mebibyte)
			return err
		})
	}
	workers.Wait()
	for _, id := range append(forks, source) {
		requireNote(t, filepath.Join(filepath.Dir(root), string(id)), "first")
	}
	for _, id := range append(forks, source) {
		work(func() error { return i.Destroy(ctx, id) })
	}
	for _, id := range []hostdriver.ID{first, second} {
		work(func() error { return i.Snapshots().Destroy(ctx, id) })
	}
	workers.Wait()
	if after := s.datasets(t); !slices.Equal(after, before) {
		t.Errorf("%q became %q", before, after)
	}
}

func TestVolumesAndLentFilesGiveNobodyPower(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t, 64*mebibyte)
	i, image := s.install(t)
	harmless := func(folder string) error {
		dataset := i.dataset("/disks/" + filepath.Base(folder))
		if got := tool(t, "zfs", "list", "-H", "-o", "setuid,devices", dataset); got != "off\toff" {
			return fmt.Errorf("%s has setuid and devices %q", folder, got)
		}
		return nil
	}
	check(t, harmless(must(i.Volumes().Create(ctx, hostdriver.NewID(), mebibyte))(t)))
	snapshot := hostdriver.NewID()
	check(t, i.Snapshots().Write(ctx, snapshot, image, mebibyte, func(layer hostdriver.Layer) error {
		return errors.Join(harmless(layer.Path), harmless(layer.ImagePath))
	}))
	check(t, i.Snapshots().ReadRoot(ctx, snapshot, image, harmless))
	if _, root := i.fork(t, snapshot, image); harmless(root) == nil {
		t.Error("sudo would not work in a fork")
	}
}

func TestDatasetsOfTheFirstReleaseKeepWorking(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t, 64*mebibyte)
	i, image := s.install(t)
	origin := must(i.Disks.Images().List(ctx))(t)[0].Snapshot
	id, asideID := hostdriver.NewID(), hostdriver.NewID()
	for group, id := range map[string]hostdriver.ID{"/disks/": id, "/quarantine/": asideID} {
		tool(t, "zfs", "clone", "-o", "dev.coppice:installation="+string(i.config.Installation), "-o", "dev.coppice:instance="+string(id),
			"-o", "dev.coppice:image="+image, "-o", "quota=16M", origin, i.dataset(group+string(id)))
		leaveNote(t, filepath.Join(i.config.Dir, "zfs", group, string(id)), "old")
		unmount(t, i.dataset(group+string(id)))
	}
	i = s.open(t, i.config)
	root := must(i.Open(ctx, id, image))(t).Path
	requireNote(t, must(i.Quarantine(ctx, asideID))(t), "old")
	first := i.take(t, id)
	leaveNote(t, root, "new")
	i.take(t, id)
	check(t, i.Snapshots().Restore(ctx, id, first, image, 16*mebibyte))
	requireNote(t, root, "old")

	// A restored disk has a mount point of its own, which must follow the data folder.
	for _, line := range slices.Backward(strings.Split(tool(t, "zfs", "list", "-Hr", "-o", "name,mounted", i.dataset("")), "\n")) {
		if name, isMounted := strings.CutSuffix(line, "yes"); isMounted {
			unmount(t, strings.TrimSpace(name))
		}
	}
	config := i.config
	config.Dir = filepath.Join(s.dir, "moved")
	config.ImageDir = filepath.Join(config.Dir, "images")
	check(t, os.Rename(i.config.Dir, config.Dir))
	i = s.open(t, config)
	requireNote(t, must(i.Open(ctx, id, image))(t).Path, "old")
	check(t, i.Purge(ctx))
	requireNothingLeft(t, s)
}
