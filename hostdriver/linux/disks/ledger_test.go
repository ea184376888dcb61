//go:build linux

package disks

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/images"
)

const (
	mebibyte = 1 << 20
	quota    = 32 * mebibyte
)

// oneImage gives the same folder for any digest.
type oneImage struct {
	*images.Store
	root string
}

func (o oneImage) Root(string) (string, error) { return o.root, nil }

type fixture struct {
	*Pool
	t *testing.T
}

// onBothKindsOfQuota also makes the pool as a kernel before 6.7 would. Such a pool keeps its kind for good.
func onBothKindsOfQuota(t *testing.T, test func(f fixture)) {
	if os.Getenv("COPPICE_ISOLATED") == "" {
		t.Fatal("this test mounts file systems: run it with hack/test")
	}
	for _, kind := range []string{"default", "ordinary"} {
		t.Run(kind, func(t *testing.T) {
			store, err := images.Open(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			config := hostdriver.Config{Installation: hostdriver.NewID(), Dir: t.TempDir()}
			f := fixture{Open(config, oneImage{store, t.TempDir()}), t}
			t.Cleanup(func() { f.must(f.Purge()) })
			if kind == "ordinary" {
				f.must(f.mount(t.Context()))
				f.must(ioctl(f.mountpoint, requestQuotaControl, &[2]uint64{enableQuota}))
			}
			f.maintain()
			test(f)
		})
	}
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) maintain() {
	f.t.Helper()
	_, err := f.Maintain(f.t.Context())
	f.must(err)
}

// eventually does the kernel's half-minute rounds at once.
func (f fixture) eventually(check func() error) {
	f.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		f.must(flush(f.mountpoint))
		f.maintain()
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			f.t.Fatal(err)
		}
	}
}

func (f fixture) disk() hostdriver.ID {
	id := hostdriver.NewID()
	_, err := f.Create(f.t.Context(), id, "", quota)
	f.must(err)
	return id
}

func (f fixture) take(disk hostdriver.ID) hostdriver.ID {
	id := hostdriver.NewID()
	f.must(f.Snapshots().Take(f.t.Context(), id, disk))
	return id
}

func (f fixture) clone(snapshot hostdriver.ID) hostdriver.ID {
	id := hostdriver.NewID()
	_, err := f.Snapshots().Clone(f.t.Context(), id, snapshot, "", quota)
	f.must(err)
	return id
}

func (f fixture) file(disk hostdriver.ID, name string) string {
	return filepath.Join(f.path(disk), UpperDir, name)
}

func (f fixture) write(disk hostdriver.ID, name string, mebibytes int) error {
	file, err := os.Create(f.file(disk, name))
	if err != nil {
		return err
	}
	for ; mebibytes > 0 && err == nil; mebibytes-- {
		_, err = file.Write(make([]byte, mebibyte))
	}
	return errors.Join(err, file.Sync(), file.Close())
}

func (f fixture) requireUsed(disk hostdriver.ID, mebibytes int64) {
	f.t.Helper()
	f.eventually(func() error {
		used, err := f.Used(f.t.Context(), disk)
		if err == nil && (used+mebibyte/2)/mebibyte != mebibytes {
			err = fmt.Errorf("the disk uses %d bytes, not %d MiB", used, mebibytes)
		}
		return err
	})
}

// requireRoom checks that the kernel enforces what Used reports.
func (f fixture) requireRoom(disk hostdriver.ID, mebibytes int) {
	f.t.Helper()
	used := int64(quota/mebibyte - mebibytes)
	f.requireUsed(disk, used)
	f.must(f.write(disk, "fits", mebibytes-4))
	if err := f.write(disk, "beyond", 8); !errors.Is(err, unix.EDQUOT) {
		f.t.Fatalf("a write past the last %d MiB gave %v", mebibytes, err)
	}
	f.must(errors.Join(os.Remove(f.file(disk, "fits")), os.Remove(f.file(disk, "beyond"))))
	f.requireUsed(disk, used)
}

func TestADiskAnswersForWhatItsSnapshotsHoldUntilTheLastGoes(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		for _, order := range [][2]int{{0, 1}, {1, 0}} {
			disk := f.disk()
			f.must(f.write(disk, "old", 20))
			snapshots := []hostdriver.ID{f.take(disk), f.take(disk)}
			f.must(os.Remove(f.file(disk, "old")))
			f.requireRoom(disk, 12)
			f.must(f.Snapshots().Destroy(f.t.Context(), snapshots[order[0]]))
			f.requireRoom(disk, 12)
			f.must(f.Snapshots().Destroy(f.t.Context(), snapshots[order[1]]))
			f.requireRoom(disk, 32)
		}
	})
}

func TestPassingSnapshotsCostADiskNothing(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		disk := f.disk()
		f.take(disk)
		f.must(f.write(disk, "file", 10))
		for range 4 {
			f.must(f.Snapshots().Destroy(f.t.Context(), f.take(disk)))
		}
		f.requireRoom(disk, 22)
	})
}

func TestAForkAnswersOnlyForWhatItWrites(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		source := f.disk()
		f.must(f.write(source, "inherited", 24))
		snapshot := f.take(source)
		fork := f.clone(snapshot)
		f.requireRoom(fork, 32)
		f.must(errors.Join(f.Destroy(f.t.Context(), source), f.Snapshots().Destroy(f.t.Context(), snapshot)))
		f.must(f.write(fork, "own", 8))
		f.requireRoom(fork, 24)
		f.take(fork)
		f.requireRoom(fork, 24)
	})
}

func TestRestoresGiveBackOnlyWhatNoSnapshotHolds(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		disk := f.disk()
		empty := f.take(disk)
		var holders []hostdriver.ID
		for range 2 {
			f.must(f.write(disk, "held", 10))
			holders = append(holders, f.take(disk))
			f.must(f.write(disk, "lost", 6))
			f.must(f.Snapshots().Restore(f.t.Context(), disk, empty, "", quota))
		}
		f.requireRoom(disk, 12)

		f.Pool = Open(f.config, f.images)
		f.maintain()
		f.must(f.Snapshots().Destroy(f.t.Context(), holders[0]))
		f.requireRoom(disk, 22)
	})
}

func TestADeletedVolumeStillLimitsWhoeverHoldsItOpen(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		id := hostdriver.NewID()
		folder, err := f.Volumes().Create(f.t.Context(), id, quota)
		f.must(err)
		file, err := os.Create(filepath.Join(folder, "held"))
		f.must(err)
		defer func() { _ = file.Close() }()
		f.must(f.Volumes().Destroy(f.t.Context(), id))
		f.maintain()
		if _, err := file.Write(make([]byte, 2*quota)); err == nil {
			f.t.Error("it took twice its quota")
		}
	})
}

// requireEmpty waits for every block, quota group, account and draft to go.
func (f fixture) requireEmpty() {
	f.t.Helper()
	f.eventually(func() error {
		groups, err := numbersIn(f.ledger.qgroups, "0_")
		groups = slices.DeleteFunc(groups, func(n uint64) bool { return n < firstSubvolume })
		left, _ := filepath.Glob(filepath.Join(f.mountpoint, "*", "*"))
		data, _ := os.ReadFile(filepath.Join(f.ledger.qgroups, "../allocation/data/bytes_used"))
		f.must(err)
		if len(groups)+len(left) > 0 || string(data) != "0\n" {
			return fmt.Errorf("the groups %v, the files %v and %q bytes of data are left", groups, left, data)
		}
		return nil
	})
}

func TestAnyOrderOfDeletionSparesTheRestAndLeavesNothing(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		for seed := range uint64(4) {
			source := f.disk()
			f.must(f.write(source, "data", 2))
			first := f.take(source)
			fork := f.clone(first)
			f.must(f.write(fork, "more", 2))
			second := f.take(fork)
			f.must(f.Snapshots().Restore(f.t.Context(), source, first, "", quota))
			of := snapshots{f.Pool}
			paths := []string{f.path(source), f.path(fork), f.path(f.clone(second)), of.path(first), of.path(second)}
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
			for i, path := range paths {
				f.must(f.remove(path))
				f.must(flush(f.mountpoint))
				f.maintain()
				for _, survivor := range paths[i+1:] {
					if data, err := os.ReadFile(filepath.Join(survivor, UpperDir, "data")); len(data) != 2*mebibyte {
						f.t.Fatalf("with seed %d, %s kept %d bytes: %v", seed, survivor, len(data), err)
					}
				}
			}
			f.requireEmpty()
		}
	})
}

func TestTheNextStartClearsWhatACrashLeft(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		disk := f.disk()
		f.must(f.write(disk, "data", 8))
		snapshot := f.take(disk)
		ctx, copies := f.t.Context(), f.Snapshots()
		crash := func(step string, operation func() error) {
			f.config.Step = func(reached string) {
				if reached == step {
					panic(step)
				}
			}
			defer func() {
				if recover() == nil {
					f.t.Fatalf("%q was never reached", step)
				}
			}()
			f.must(operation())
		}
		crash("copy subvolume", func() error { return copies.Take(ctx, hostdriver.NewID(), disk) })
		crash("copy subvolume", func() error { _, err := copies.Clone(ctx, hostdriver.NewID(), snapshot, "", quota); return err })
		crash("swap disk", func() error { return copies.Restore(ctx, disk, snapshot, "", quota) })
		crash("draft snapshot", func() error { return copies.Write(ctx, hostdriver.NewID(), "", quota, nil) })
		crash("draft volume", func() error { _, err := f.Volumes().Create(ctx, hostdriver.NewID(), quota); return err })

		f.config.Step = nil
		f.Pool = Open(f.config, f.images)
		f.requireRoom(disk, 24)
		f.must(errors.Join(f.Destroy(ctx, disk), f.Snapshots().Destroy(ctx, snapshot)))
		f.requireEmpty()
	})
}

func TestASnapshotDropsTheOverlaysHalfCopiedFilesAndKnowsItsSize(t *testing.T) {
	onBothKindsOfQuota(t, func(f fixture) {
		disk := f.disk()
		f.must(os.MkdirAll(filepath.Join(f.path(disk), WorkDir, "work", "#1", "deep"), 0o700))
		for _, files := range []int{0, 2 * measuredFiles} {
			for i := range files {
				f.must(os.WriteFile(f.file(disk, fmt.Sprint(i)), nil, 0o600))
				if i%100 == 0 {
					f.must(flush(f.mountpoint))
				}
			}
			f.must(f.write(disk, fmt.Sprint("data", files), 8))
			snapshot := f.take(disk)
			want := int64(8+files/measuredFiles*4) * mebibyte
			if size, err := f.Snapshots().Size(f.t.Context(), snapshot); size < want || size > want+mebibyte {
				f.t.Errorf("a snapshot of %d bytes is said to hold %d: %v", want, size, err)
			}
			if _, err := os.Stat(filepath.Join(f.path(f.clone(snapshot)), WorkDir, "work")); !errors.Is(err, fs.ErrNotExist) {
				f.t.Errorf("a clone's work folder is not empty: %v", err)
			}
		}
	})
}
