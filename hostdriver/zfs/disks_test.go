//go:build linux

package zfs_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/test/zfsfuse"
)

func TestADiskRunsSetuidProgramsForItsUsersAndIsClosedToTheHosts(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	tool(t, "zfs", "create", "-o", "setuid=off", "-o", "exec=off", s.Name+"/coppice")
	tool(t, "install", "-m", "4755", "/usr/bin/id", s.source)
	tool(t, "install", "-d", "-o", "1000", filepath.Join(s.source, "home"))
	i, image := s.install(t)
	_, root := i.newDisk(t, image, 16*mebibyte)
	for dir := i.config.Dir; dir != filepath.Clean(os.TempDir()); dir = filepath.Dir(dir) {
		check(t, os.Chmod(dir, 0o755))
	}
	// Root enters the disk, as a jail's start does.
	asUser := func(script string) (string, error) {
		cmd := exec.Command("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "sh", "-c", script, "sh", root)
		cmd.Dir = root
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := asUser("./id -u && echo mine >home/note && stat -c %u home/note"); out != "0\n1000\n" {
		t.Errorf("got %q, %v", out, err)
	}
	for _, script := range []string{"echo >ballast", `ls "$1"`} {
		if out, _ := asUser(script); !strings.Contains(out, "Permission denied") {
			t.Errorf("`%s` gave %q", script, out)
		}
	}
}

// It is not parallel, because it reads every command of the process.
func TestFrequentCallsRunNoTool(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	id, _ := i.newDisk(t, image, 16*mebibyte)
	// A restored disk, a retired dataset, a destroyed snapshot with a clone, and a volume.
	first, second, volume := i.take(t, id), i.take(t, id), hostdriver.NewID()
	i.fork(t, second, image)
	check(t, i.Snapshots().Restore(t.Context(), id, first, image, 16*mebibyte))
	check(t, i.Snapshots().Destroy(t.Context(), second))
	must(i.Volumes().Create(t.Context(), volume, mebibyte))(t)
	restarted := s.open(t, i.config)
	must(restarted.Maintain(t.Context()))(t)
	// zfs-fuse has no .zfs, so the command is all that can be seen.
	if commands := must(server.Commands())(t); !slices.ContainsFunc(commands, func(c []string) bool { return slices.Contains(c, "snapdir=disabled") }) {
		t.Fatalf(".zfs was not closed by %q", commands)
	}
	for _, disks := range []installation{i, restarted} {
		check(t, disks.Room(t.Context()))
		must(disks.Used(t.Context(), id))(t)
		must(disks.Maintain(t.Context()))(t)
		check(t, disks.SetQuota(t.Context(), id, 16*mebibyte))
		must(disks.Volumes().Open(t.Context(), volume))(t)
		must(disks.Volumes().Used(t.Context(), volume))(t)
		check(t, disks.Volumes().SetQuota(t.Context(), volume, mebibyte))
	}
	if commands := must(server.Commands())(t); len(commands) > 0 {
		t.Errorf("it ran %q", commands)
	}
}

func TestUsedAgreesWithZFS(t *testing.T) {
	t.Parallel()
	s := newSite(t, 128*mebibyte)
	i, image := s.install(t)
	agrees := func(disks installation, id hostdriver.ID) {
		t.Helper()
		eventually(t, func() error {
			s.sync(t)
			want := must(strconv.ParseInt(tool(t, "zfs", "get", "-Hp", "-o", "value", "used", i.dataset("/disks/"+string(id))), 10, 64))(t)
			if got := must(disks.Used(t.Context(), id))(t); want < 4*mebibyte || max(got-want, want-got) > mebibyte/4 {
				return fmt.Errorf("Used is %d, and ZFS counts %d", got, want)
			}
			return nil
		})
	}
	// Deleting the image's files earns nothing, and nor does deleting what a snapshot holds.
	id, root := i.newDisk(t, image, 16*mebibyte)
	check(t, write(filepath.Join(root, "new"), 4*mebibyte))
	tool(t, "zfs", "snapshot", i.dataset("/disks/"+string(id)+"@held"))
	check(t, errors.Join(os.Remove(filepath.Join(root, "ballast")), os.Remove(filepath.Join(root, "new"))))
	agrees(i, id)
	agrees(s.open(t, i.config), id)
	check(t, i.Destroy(t.Context(), id))

	id, root = i.newDisk(t, image, 1<<40)
	check(t, write(filepath.Join(root, "new"), 4*mebibyte))
	agrees(i, id)
}

func TestAQuotaBelowWhatIsUsedTakesHoldAsFilesGo(t *testing.T) {
	t.Parallel()
	s := newSite(t, 128*mebibyte)
	i, image := s.install(t)
	id, root := i.newDisk(t, image, 32*mebibyte)
	check(t, write(filepath.Join(root, "big"), 8*mebibyte))
	check(t, i.SetQuota(t.Context(), id, 2*mebibyte))
	eventually(t, func() error { return os.Remove(filepath.Join(root, "big")) })
	eventually(t, func() error {
		s.sync(t)
		must(i.Maintain(t.Context()))(t)
		if quota := tool(t, "zfs", "get", "-H", "-o", "value", "quota", i.dataset("/disks/"+string(id))); quota != "2M" {
			return fmt.Errorf("the quota is %s", quota)
		}
		return nil
	})
}

func TestSandboxesThatFillThePoolLeaveRoomForTheStore(t *testing.T) {
	t.Parallel()
	s := newSite(t, 128*mebibyte)
	store := filepath.Join(s.dir, "store")
	tool(t, "zfs", "create", "-o", "mountpoint="+store, s.Name+"/store")
	i, image := s.install(t)
	// The rest of the host grows after the reserve was first set.
	check(t, write(filepath.Join(store, "grown"), 40*mebibyte))
	id, root := i.newDisk(t, image, 1<<40)
	s.sync(t)
	must(i.Maintain(t.Context()))(t)

	if err := write(filepath.Join(root, "all"), 128*mebibyte); !errors.Is(err, syscall.EDQUOT) {
		t.Fatalf("filling the pool gave %v", err)
	}
	s.sync(t)
	must(i.Maintain(t.Context()))(t)
	_, createErr := i.Create(t.Context(), hostdriver.NewID(), image, 16*mebibyte)
	if roomErr := i.Room(t.Context()); !errors.Is(roomErr, hostdriver.ErrFull) || !errors.Is(createErr, hostdriver.ErrFull) {
		t.Errorf("Room gave %v, and Create %v", roomErr, createErr)
	}
	check(t, write(filepath.Join(store, "database"), 4*mebibyte))
	// Archiving is one way to make room.
	snapshot := i.take(t, id)
	check(t, i.Snapshots().Read(t.Context(), snapshot, image, func(layer hostdriver.Layer) error {
		_, err := os.Stat(filepath.Join(layer.Path, "all"))
		return err
	}))
	check(t, i.Snapshots().Destroy(t.Context(), snapshot))

	check(t, i.Destroy(t.Context(), id))
	eventually(t, func() error {
		s.sync(t)
		must(i.Maintain(t.Context()))(t)
		return i.Room(t.Context())
	})
}

func unmount(t *testing.T, datasets ...string) {
	t.Helper()
	for _, dataset := range datasets {
		eventually(t, func() error { _, err := zfsfuse.Run("zfs", "unmount", dataset); return err })
	}
}

func TestWhatIsUnmountedIsMountedAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	id, root := i.newDisk(t, image, 16*mebibyte)
	clone := i.dataset("/disks/" + string(id))
	all := []string{clone, i.dataset("/disks"), i.dataset("/quarantine"), i.dataset("")}
	maintain := func(disks installation) {
		if repairs := must(disks.Maintain(t.Context()))(t); !slices.Contains(repairs, "mounted the disk of "+string(id)+" again") {
			t.Errorf("the repairs are %q", repairs)
		}
	}
	for name, step := range map[string]struct {
		lost   []string
		repair func()
	}{
		"one disk":              {all[:1], func() { maintain(i) }},
		"everything":            {all, func() { maintain(i) }},
		"a reboot":              {all, func() { maintain(s.open(t, i.config)) }},
		"a reboot, and an Open": {all, func() { must(s.open(t, i.config).Open(t.Context(), id, image))(t) }},
	} {
		unmount(t, step.lost...)
		if _, err := i.Used(t.Context(), id); err == nil {
			t.Errorf("%s: an unmounted disk was measured", name)
		}
		if ids := must(i.List(t.Context()))(t); len(ids) != 1 {
			t.Errorf("%s: an unmounted disk is listed as %v", name, ids)
		}
		step.repair()
		if _, err := os.Stat(filepath.Join(root, "ballast")); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
}

func TestABusyDiskIsDestroyedOnceItIsLetGo(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	id, root := i.newDisk(t, image, 16*mebibyte)
	held := must(os.Open(filepath.Join(root, "ballast")))(t)
	must(server.Commands())(t)
	// zfs-fuse never hears of a file that is closed after a forced unmount, so that waits.
	release := must(server.HoldForced())(t)
	done := make(chan error, 1)
	go func() { done <- i.Destroy(t.Context(), id) }()
	eventually(t, func() error {
		if !slices.ContainsFunc(must(server.Commands())(t), func(c []string) bool { return c[0] == "destroy" && slices.Contains(c, "-f") }) {
			return errors.New("it has not tried again")
		}
		return nil
	})
	_ = held.Close()
	check(t, release())
	check(t, <-done)
	if ids := must(i.List(t.Context()))(t); len(ids) > 0 {
		t.Errorf("%v is left", ids)
	}
}

func TestDisksComeAndGoAtOnceBesideUpkeep(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range 2 {
				id := hostdriver.NewID()
				_, createErr := i.Create(t.Context(), id, image, 16*mebibyte)
				repairs, upkeepErr := i.Maintain(t.Context())
				if err := errors.Join(createErr, upkeepErr, i.Destroy(t.Context(), id)); err != nil || len(repairs) > 0 {
					t.Errorf("got %q, %v", repairs, err)
				}
			}
		})
	}
	workers.Wait()
	if ids := must(i.List(t.Context()))(t); len(ids) > 0 {
		t.Errorf("%v are left", ids)
	}
}

func TestDatasetsOfOthersAreNeverDestroyed(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	foreignID := hostdriver.NewID()
	foreign := i.dataset("/disks/" + string(foreignID))
	tool(t, "zfs", "create", foreign)
	id, _ := i.newDisk(t, image, 16*mebibyte)
	snapshot, fork := i.dataset("/disks/"+string(id)+"@operator"), s.Name+"/fork"
	tool(t, "zfs", "snapshot", snapshot)
	tool(t, "zfs", "clone", snapshot, fork)
	before := s.datasets(t)

	if ids := must(i.List(t.Context()))(t); !slices.Equal(ids, []hostdriver.ID{id}) {
		t.Errorf("the disks are %v", ids)
	}
	_, err := i.Create(t.Context(), foreignID, image, 16*mebibyte)
	requireError(t, err, "exists already")
	check(t, i.Destroy(t.Context(), foreignID))
	requireError(t, i.Destroy(t.Context(), id), fork)
	requireError(t, i.Purge(t.Context()), foreign)
	if after := s.datasets(t); !slices.Equal(after, before) {
		t.Errorf("%q became %q", before, after)
	}
}
