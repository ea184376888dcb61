package faults

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// Each crash starts from a disk with an older and a newer snapshot. Its note says "now", and theirs "older" and "newer".
const (
	zfsDisk  hostdriver.ID = "diskdisk"
	zfsOlder hostdriver.ID = "olderone"
	zfsNewer hostdriver.ID = "newerone"
	zfsExtra hostdriver.ID = "extraone"
)

type zfsChange struct {
	prepare, run func(*zfsHost)
	// id then has the note, or is gone if that is "".
	id   hostdriver.ID
	note string
}

func zfsRestore(to hostdriver.ID) func(*zfsHost) {
	return func(h *zfsHost) { h.check(h.Snapshots().Restore(h.t.Context(), zfsDisk, to, h.image, zfsQuota)) }
}

var zfsChanges = map[string]zfsChange{
	"take":             {id: zfsExtra, note: "now", run: func(h *zfsHost) { h.check(h.Snapshots().Take(h.t.Context(), zfsExtra, zfsDisk)) }},
	"fork":             {id: zfsExtra, note: "older", run: func(h *zfsHost) { h.fork(zfsExtra, zfsOlder) }},
	"roll back":        {id: zfsDisk, note: "newer", run: zfsRestore(zfsNewer)},
	"restore":          {id: zfsDisk, note: "older", run: zfsRestore(zfsOlder)},
	"destroy a source": {id: zfsDisk, run: func(h *zfsHost) { h.check(h.Destroy(h.t.Context(), zfsDisk)) }},
	"destroy the last fork of a destroyed snapshot": {id: zfsExtra, prepare: func(h *zfsHost) {
		h.fork(zfsExtra, zfsNewer)
		h.check(h.Destroy(h.t.Context(), zfsDisk))
		h.check(h.Snapshots().Destroy(h.t.Context(), zfsNewer))
	}, run: func(h *zfsHost) { h.check(h.Destroy(h.t.Context(), zfsExtra)) }},
	"write": {id: zfsExtra, note: "written", run: func(h *zfsHost) {
		h.check(h.Snapshots().Write(h.t.Context(), zfsExtra, h.image, zfsQuota, func(layer hostdriver.Layer) error {
			h.leaveNote(layer.Path, "written")
			return nil
		}))
	}},
}

// crashAt runs work in a new driver until its nth step, and returns that step's name, or "" if work ended first.
func (h *zfsHost) crashAt(n int, work func(*zfsHost)) (step string) {
	type crash struct{}
	h.config.Step = func(name string) {
		// The reserve moves at times of its own.
		if name == "keep reserve" {
			return
		}
		if n--; n < 0 {
			step = name
			panic(crash{})
		}
	}
	defer func() {
		h.config.Step, n = nil, 1<<30
		if caught := recover(); caught != nil && caught != (crash{}) {
			panic(caught)
		}
	}()
	_, _ = h.open()
	work(h)
	return ""
}

// takeNotes reads the note of each disk and snapshot, and then destroys it.
func (h *zfsHost) takeNotes() map[hostdriver.ID]string {
	ctx, notes := h.t.Context(), map[hostdriver.ID]string{}
	read := func(id hostdriver.ID, root string) error {
		note, err := os.ReadFile(filepath.Join(root, "note"))
		notes[id] = string(note)
		return err
	}
	snapshots, err := h.Snapshots().List(ctx)
	h.check(err)
	for _, id := range snapshots {
		h.check(h.Snapshots().ReadRoot(ctx, id, h.image, func(root string) error { return read(id, root) }))
		h.check(h.Snapshots().Destroy(ctx, id))
	}
	disks, err := h.List(ctx)
	h.check(err)
	for _, id := range disks {
		disk, err := h.Open(ctx, id, h.image)
		h.check(err)
		h.check(read(id, disk.Path))
		var space unix.Statfs_t
		h.check(unix.Statfs(disk.Path, &space))
		if free := int64(space.Bavail) * space.Bsize; free > zfsQuota {
			h.t.Fatalf("%s may write %d bytes", id, free)
		}
		h.check(h.Destroy(ctx, id))
	}
	h.requireNoDatasetsBeneath("/disks/")
	return notes
}

func zfsCrashIn(h *zfsHost, change zfsChange) {
	setUp := func() {
		root := h.create(zfsDisk)
		for _, id := range []hostdriver.ID{zfsOlder, zfsNewer} {
			h.leaveNote(root, string(id[:5]))
			h.check(h.Snapshots().Take(h.t.Context(), id, zfsDisk))
		}
		h.leaveNote(root, "now")
		if change.prepare != nil {
			change.prepare(h)
		}
	}
	setUp()
	before := h.takeNotes()
	after := maps.Clone(before)
	if after[change.id] = change.note; change.note == "" {
		delete(after, change.id)
	}
	for n := 0; ; n++ {
		setUp()
		step := h.crashAt(n, change.run)
		h.restart()
		if got := h.takeNotes(); !maps.Equal(got, after) && (step == "" || !maps.Equal(got, before)) {
			h.t.Fatalf("after a crash at %q there are %v, not %v or %v", step, got, before, after)
		}
		if step == "" {
			if n == 0 {
				h.t.Error("it has no step")
			}
			return
		}
	}
}

func zfsCrashInBuild(h *zfsHost) {
	ctx := h.t.Context()
	for n, step := 0, "none yet"; step != ""; n++ {
		h.check(h.Purge(ctx))
		h.requireNoDatasetsBeneath("/coppice/")
		step = h.crashAt(n, func(h *zfsHost) {
			h.build()
			h.create(zfsDisk)
		})
		h.restart()
		h.check(h.Destroy(ctx, zfsDisk))
		images, err := h.images.List(ctx)
		h.check(err)
		if len(images) == 0 {
			h.build()
		}
		_, err = os.Stat(filepath.Join(h.create(zfsDisk), "base"))
		if scratch, _ := filepath.Glob(filepath.Join(h.config.ImageDir, ".scratch*")); len(images) == 0 && len(scratch) > 0 {
			err = fmt.Errorf("%v is left", scratch)
		}
		if err != nil {
			h.t.Fatalf("after a crash at %q: %v", step, err)
		}
	}
}
