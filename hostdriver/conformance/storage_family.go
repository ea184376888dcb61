package conformance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"coppice.dev/coppice/hostdriver"
)

// family changes disks and snapshots, and knows which files each should have.
type family struct {
	t *storageTrial
	// Each has the names of its files. A file holds its own name.
	disks, snapshots map[hostdriver.ID][]string
	folders          map[hostdriver.ID]string
	// order holds every id as it was made, so that a seed makes the same choices each time.
	order   []hostdriver.ID
	written int
	history []string
}

const familyPrefix = "family-"

func newFamily(t *storageTrial) *family {
	return &family{t: t, disks: map[hostdriver.ID][]string{}, snapshots: map[hostdriver.ID][]string{}, folders: map[hostdriver.ID]string{}}
}

func (f *family) did(what string, ids ...hostdriver.ID) {
	for _, id := range ids {
		if !slices.Contains(f.order, id) {
			f.order = append(f.order, id)
		}
		what += fmt.Sprint(" ", slices.Index(f.order, id))
	}
	f.history = append(f.history, what)
}

// write adds a file to a disk, and removes its oldest once it has a few.
func (f *family) write(disk hostdriver.ID) {
	f.written++
	name := fmt.Sprintf("%s%04d", familyPrefix, f.written)
	f.t.must(os.WriteFile(filepath.Join(f.folders[disk], name), []byte(name), 0o600), "writing to a disk")
	files := append(slices.Clone(f.disks[disk]), name)
	if len(files) > 2 {
		f.t.must(os.Remove(filepath.Join(f.folders[disk], files[0])), "removing a file")
		files = files[1:]
	}
	f.disks[disk] = files
}

func (f *family) create() hostdriver.ID {
	id := hostdriver.NewID()
	f.did("create", id)
	f.folders[id] = filesOf(f.t.create(id))
	f.write(id)
	return id
}

// take leaves the disk different from its snapshot.
func (f *family) take(disk hostdriver.ID) hostdriver.ID {
	id := f.t.take(disk)
	f.did("take", id, disk)
	f.snapshots[id] = f.disks[disk]
	f.write(disk)
	return id
}

func (f *family) fork(id, snapshot hostdriver.ID) hostdriver.ID {
	f.did("fork", id, snapshot)
	f.folders[id], f.disks[id] = filesOf(f.t.fork(id, snapshot)), f.snapshots[snapshot]
	f.write(id)
	return id
}

func (f *family) restore(disk, snapshot hostdriver.ID) {
	f.did("restore", disk, snapshot)
	f.t.restore(disk, snapshot)
	f.disks[disk] = f.snapshots[snapshot]
	f.requireFiles(f.folders[disk], disk, f.disks[disk])
	f.write(disk)
}

func (f *family) destroy(id hostdriver.ID) {
	f.did("destroy", id)
	if f.disks[id] != nil {
		f.t.must(f.t.disks().Destroy(f.t.ctx, id), "destroying a disk")
	} else {
		f.t.must(f.t.snapshots().Destroy(f.t.ctx, id), "destroying a snapshot")
	}
	delete(f.disks, id)
	delete(f.snapshots, id)
}

func (f *family) reopen() {
	f.did("reopen")
	f.t.must(f.t.reopen(), "opening the driver again")
	for id := range f.disks {
		disk, err := f.t.disks().Open(f.t.ctx, id, f.t.image)
		f.t.must(err, "opening a disk")
		f.folders[id] = filesOf(disk)
	}
}

func (f *family) requireFiles(folder string, id hostdriver.ID, want []string) {
	entries, err := os.ReadDir(folder)
	f.t.must(err, "listing files")
	var got []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), familyPrefix) {
			text, err := os.ReadFile(filepath.Join(folder, entry.Name()))
			f.t.must(err, "reading a file")
			got = append(got, string(text))
		}
	}
	f.t.require(slices.Equal(got, want), "%d has %v, not %v, after: %s", slices.Index(f.order, id), got, want, strings.Join(f.history, ", "))
}

func (f *family) checkDisks() {
	for id, want := range f.disks {
		f.requireFiles(f.folders[id], id, want)
	}
}

func (f *family) check() {
	f.checkDisks()
	f.t.requireDisks(f.t.disks(), slices.Collect(maps.Keys(f.disks))...)
	f.t.requireListed("snapshots", f.t.snapshots(), slices.Collect(maps.Keys(f.snapshots))...)
	for id, want := range f.snapshots {
		f.t.readRoot(id, func(root string) { f.requireFiles(root, id, want) })
	}
}

func everyOrderOfRemoval(t *storageTrial) {
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		f := newFamily(t)
		source := f.create()
		snapshot := f.take(source)
		members := [3]hostdriver.ID{source, snapshot, f.fork(hostdriver.NewID(), snapshot)}
		for _, at := range order {
			f.destroy(members[at])
			f.check()
		}
	}
}

func restoreKeepsTheRest(t *storageTrial) {
	f := newFamily(t)
	disk := f.create()
	first, second := f.take(disk), f.take(disk)
	fork := f.fork(hostdriver.NewID(), second)
	f.restore(disk, second)
	f.restore(disk, first)
	third := f.take(disk)
	// Across to the branch that it left, and a fork to a snapshot that was never its own.
	f.restore(disk, second)
	f.restore(fork, third)
	f.reopen()
	f.check()
	f.destroy(second)
	f.destroy(disk)
	// The id comes back while the snapshots of its last disk remain.
	f.fork(disk, first)
	f.check()
}

func randomFamily(t *storageTrial, seed uint64, steps int) {
	f, random := newFamily(t), rand.New(rand.NewPCG(seed, 0))
	pick := func(among map[hostdriver.ID][]string) hostdriver.ID {
		ids := slices.DeleteFunc(slices.Clone(f.order), func(id hostdriver.ID) bool { return among[id] == nil })
		if len(ids) == 0 {
			return ""
		}
		// Mostly a young one, so that generations pile up.
		return ids[max(random.IntN(len(ids)), random.IntN(len(ids)))]
	}
	const most = 5
	for step := range steps {
		disk, snapshot := pick(f.disks), pick(f.snapshots)
		switch roll := random.IntN(20); {
		case disk == "" && snapshot == "":
			f.create()
		case snapshot == "" || roll < 5 && disk != "" && len(f.snapshots) < most:
			f.take(disk)
		case disk == "" || roll < 9 && len(f.disks) < most:
			f.fork(hostdriver.NewID(), snapshot)
		case roll < 13:
			f.restore(disk, snapshot)
		case roll < 16:
			f.destroy(disk)
		case roll < 19:
			f.destroy(snapshot)
		default:
			f.reopen()
		}
		if f.checkDisks(); step%16 == 15 {
			f.check()
		}
	}
	f.check()
	random.Shuffle(len(f.order), func(a, b int) { f.order[a], f.order[b] = f.order[b], f.order[a] })
	for _, id := range f.order {
		if f.disks[id] != nil || f.snapshots[id] != nil {
			f.destroy(id)
			f.checkDisks()
		}
	}
}
