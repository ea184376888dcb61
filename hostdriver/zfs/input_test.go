//go:build linux

package zfs_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/zfs"
)

// None of these is parallel, because they read every command of the process.

// spoil puts one to three awkward pieces into good text.
func spoil(random *rand.Rand, text string) string {
	pieces := []string{"@", "@image", "%", ",", "#", " ", " -R ", "\t", "\n", "\x00", "/../", "//", "=", ";", "$(id)", "`id`", "'", `"`, `\`, "*", "é"}
	for range 1 + random.IntN(3) {
		at := random.IntN(len(text) + 1)
		text = text[:at] + pieces[random.IntN(len(pieces))] + text[at:]
	}
	return text
}

func TestNoBadNameReachesACommandLine(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	i, image := s.install(t)
	id, _ := i.newDisk(t, image, 16*mebibyte)
	taken := i.take(t, id)
	ctx, random := t.Context(), rand.New(rand.NewPCG(3, 1))
	recordPath := filepath.Join(i.config.ImageDir, strings.TrimPrefix(image, "sha256:"), "image.json")
	record := string(must(os.ReadFile(recordPath))(t))
	snapshot := must(i.Disks.Images().List(ctx))(t)[0].Snapshot
	must(server.Commands())(t)

	refused := func(input string, errs ...error) {
		t.Helper()
		if at := slices.Index(errs, nil); at >= 0 {
			t.Fatalf("call %d took %q", at, input)
		}
		if commands := must(server.Commands())(t); len(commands) > 0 {
			t.Fatalf("%q led to %q", input, commands)
		}
	}
	failure := func(_ any, err error) error { return err }
	for round := range 500 {
		bad, parent := hostdriver.ID(spoil(random, string(id)[random.IntN(2):])), spoil(random, i.config.Dataset)
		if fixed := []string{"-R", "-rf", ".", "..", "/", s.Name + "/", s.Name + "/" + strings.Repeat("a", 200)}; round < len(fixed) {
			bad, parent = hostdriver.ID(fixed[round]), fixed[round]
		}
		config := i.config
		config.Installation = bad
		refused(string(bad), failure(zfs.Open(config)), failure(i.Create(ctx, bad, image, mebibyte)), failure(i.Open(ctx, bad, image)),
			i.SetQuota(ctx, bad, mebibyte), failure(i.Used(ctx, bad)), i.Destroy(ctx, bad), failure(i.Quarantine(ctx, bad)))
		snapshots, volumes, unused := i.Snapshots(), i.Volumes(), hostdriver.NewID()
		refused(string(bad), snapshots.Take(ctx, bad, id), snapshots.Take(ctx, unused, bad), failure(snapshots.Size(ctx, bad)),
			failure(snapshots.Clone(ctx, bad, taken, image, mebibyte)), failure(snapshots.Clone(ctx, unused, bad, image, mebibyte)),
			snapshots.Restore(ctx, bad, taken, image, mebibyte), snapshots.Restore(ctx, id, bad, image, mebibyte),
			snapshots.Read(ctx, bad, image, nil), snapshots.Write(ctx, bad, image, mebibyte, nil), snapshots.Destroy(ctx, bad),
			failure(snapshots.Quarantine(ctx, bad)), failure(volumes.Create(ctx, bad, mebibyte)), failure(volumes.Open(ctx, bad)),
			volumes.SetQuota(ctx, bad, mebibyte), volumes.Sync(ctx, bad), volumes.Destroy(ctx, bad), failure(volumes.Quarantine(ctx, bad)))

		digest := spoil(random, image)
		check(t, i.images.Remove(ctx, digest))
		refused(digest, failure(i.Create(ctx, hostdriver.NewID(), digest, mebibyte)), i.ImageFiles().Read(ctx, digest, nil),
			snapshots.Write(ctx, unused, digest, mebibyte, nil), failure(snapshots.Clone(ctx, unused, taken, digest, mebibyte)))
		refused("a quota", i.SetQuota(ctx, id, -int64(round)), failure(i.Create(ctx, hostdriver.NewID(), image, -int64(round))))

		config = s.config()
		config.Dataset = parent
		other := s.open(t, config)
		refused(parent, failure(other.Maintain(ctx)), failure(other.List(ctx)), other.Destroy(ctx, id), failure(other.images.Build(ctx, "base", nil)))

		damaged := strings.Replace(record, snapshot, spoil(random, snapshot), 1)
		// JSON may read a backslash and what follows it as one good character.
		if !strings.Contains(damaged, `\`) {
			check(t, os.WriteFile(recordPath, []byte(damaged), 0o600))
			refused(damaged, failure(i.Create(ctx, hostdriver.NewID(), image, mebibyte)), i.images.Remove(ctx, image))
			check(t, os.WriteFile(recordPath, []byte(record), 0o600))
		}
	}
}

func TestADataFoldersPathIsOnlyEverAPropertysValue(t *testing.T) {
	s := newSite(t, 64*mebibyte)
	random := rand.New(rand.NewPCG(3, 2))
	plainWord := regexp.MustCompile(`^[\w.:/@,=-]+$`)
	worked := 0
	for round := 0; worked < 1 && round < 100; round++ {
		config := s.config()
		config.Dir = filepath.Join(config.Dir, "a", "b", "c", spoil(random, "data"), "-R $(id);',")
		config.ImageDir = filepath.Join(config.Dir, "images")
		must(server.Commands())(t)
		if _, err := zfs.Open(config); strings.ContainsAny(config.Dir, "\t\n\x00") {
			if err == nil {
				t.Errorf("%q was taken", config.Dir)
			}
			continue
		}
		i := s.open(t, config)
		life(t, func(work func(installation)) { work(i) })
		worked++
		for _, command := range must(server.Commands())(t) {
			for at, word := range command {
				_, value, _ := strings.Cut(word, "=")
				if isValue := at > 0 && (command[at-1] == "-o" || command[at-1] == "set") && strings.HasPrefix(value, config.Dir); word == "-R" || !isValue && !plainWord.MatchString(word) {
					t.Errorf("%q led to %q", config.Dir, command)
				}
			}
		}
		requireNothingLeft(t, s)
	}
	if worked == 0 {
		t.Error("no path was tried")
	}
}
