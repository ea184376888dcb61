//go:build linux

package zfs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/zfs"
)

// None of these is parallel, because they depend on which pools exist.

func requireFix(t *testing.T, config hostdriver.Config, fix string) {
	t.Helper()
	for _, c := range zfs.Checks(config) {
		if c.Problem != "" && strings.Contains(c.Fix, fix) {
			return
		}
	}
	t.Fatalf("no fix has %q: %+v", fix, zfs.Checks(config))
}

func TestTheParentIsInTheDataFoldersPoolOrTheOnlyOne(t *testing.T) {
	unset := func(dir string) hostdriver.Config {
		return hostdriver.Config{Installation: hostdriver.NewID(), Dir: dir, ImageDir: filepath.Join(dir, "images")}
	}
	requireIn := func(config hostdriver.Config, s site) {
		t.Helper()
		must(s.open(t, config).Maintain(t.Context()))(t)
		tool(t, "zfs", "list", s.Name+"/coppice/"+string(config.Installation))
	}
	poolless := unset(t.TempDir())
	requireFix(t, poolless, "zpool create")
	check(t, must(zfs.Open(poolless))(t).Purge(t.Context()))

	first := newSite(t, 64*mebibyte)
	early := unset(filepath.Join(first.dir, "early"))
	requireFix(t, early, "zpool add "+first.Name)
	if checks := zfs.Checks(early); checks[0].Problem != "" || strings.Contains(tool(t, "zfs", "list"), "coppice") {
		t.Fatalf("the checks failed or changed something: %+v", checks)
	}
	requireIn(early, first)

	second := newSite(t, 64*mebibyte)
	requireIn(early, first)
	requireFix(t, unset(t.TempDir()), "pass --zfs-dataset")
	tool(t, "zfs", "create", "-o", "mountpoint="+filepath.Join(second.dir, "var"), second.Name+"/var")
	requireIn(unset(filepath.Join(second.dir, "var", "db", "coppice")), second)

	early.Dataset = second.Name + "/coppice"
	_, err := second.open(t, early).Maintain(t.Context())
	requireError(t, err, "are in "+first.Name+"/coppice")
}

func TestAnUnfitParentIsRefusedWithItsFix(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	tool(t, "zfs", "create", "-p", s.Name+"/environments/default")
	tool(t, "zpool", "set", "bootfs="+s.Name+"/environments/default", s.Name)
	for dataset, fix := range map[string]string{
		s.Name + "/environments/default/coppice": "pass --zfs-dataset " + s.Name + "/coppice",
		s.Name + "/environments/coppice":         "pass --zfs-dataset " + s.Name + "/coppice",
		s.Name + "/ROOT/default/coppice":         "pass --zfs-dataset " + s.Name + "/coppice",
		s.Name + "/missing/coppice":              "zfs create -p " + s.Name + "/missing",
		"absent/coppice":                         "zpool import absent",
	} {
		config := s.config()
		config.Dataset = dataset
		requireFix(t, config, fix)
		_, err := s.open(t, config).Maintain(t.Context())
		requireError(t, err, fix)
		// The refused name was not recorded.
		config.Dataset = s.Name + "/coppice"
		if c := zfs.Checks(config)[0]; c.Problem != "" {
			t.Errorf("after %s: %+v", dataset, c)
		}
	}
}

func TestAPoolThatIsAwayIsNotTakenForLostDisks(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	id, _ := i.newDisk(t, image, 16*mebibyte)
	unmount(t, i.dataset("/disks/"+string(id)), i.dataset("/disks"), i.dataset("/quarantine"), i.dataset(""))
	tool(t, "zpool", "export", "-f", s.Name)

	_, openErr := i.Open(t.Context(), id, image)
	_, listErr := i.List(t.Context())
	_, imagesErr := i.images.List(t.Context())
	_, upkeepErr := i.Maintain(t.Context())
	for _, err := range []error{openErr, listErr, imagesErr, upkeepErr, i.Destroy(t.Context(), id), i.Purge(t.Context())} {
		requireError(t, err, "zpool import "+s.Name)
	}
	tool(t, "zpool", "import", "-d", filepath.Dir(s.File), s.Name)
	must(i.Open(t.Context(), id, image))(t)
}

func TestAMovedDataFolderKeepsItsDisksAndACopyGetsNone(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	id, _ := i.newDisk(t, image, 16*mebibyte)
	unmount(t, i.dataset("/disks/"+string(id)), i.dataset("/disks"), i.dataset("/quarantine"), i.dataset(""))
	config := i.config
	config.Dir = filepath.Join(s.dir, "moved")
	config.ImageDir = filepath.Join(config.Dir, "images")
	tool(t, "cp", "-a", i.config.Dir, config.Dir)
	_, err := s.open(t, config).Maintain(t.Context())
	requireError(t, err, "is a copy")
	requireError(t, s.open(t, config).Purge(t.Context()), "is a copy")

	check(t, os.RemoveAll(i.config.Dir))
	disk := must(s.open(t, config).Open(t.Context(), id, image))(t)
	if _, err := os.Stat(filepath.Join(disk.Path, "ballast")); err != nil || !strings.HasPrefix(disk.Path, config.Dir) {
		t.Errorf("the disk is at %s: %v", disk.Path, err)
	}
}
