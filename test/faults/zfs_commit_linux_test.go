package faults

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"coppice.dev/coppice/hostdriver"
)

var zfsCommitted = "sha256:" + strings.Repeat("c", 64)

func zfsCommit(h *zfsHost) {
	h.check(h.Snapshots().Commit(h.t.Context(), zfsOlder, h.image, zfsCommitted))
}

func (h *zfsHost) takeNoted() {
	h.leaveNote(h.create(zfsDisk), "committed")
	h.check(h.Snapshots().Take(h.t.Context(), zfsOlder, zfsDisk))
}

// hasCommitted requires the image to be whole if it is there.
func (h *zfsHost) hasCommitted() bool {
	err := h.ImageFiles().Read(h.t.Context(), zfsCommitted, func(root string) error {
		_, noteErr := os.Stat(filepath.Join(root, "note"))
		_, baseErr := os.Stat(filepath.Join(root, "base"))
		return errors.Join(noteErr, baseErr)
	})
	if !errors.Is(err, hostdriver.ErrNotFound) {
		h.check(err)
	}
	return err == nil
}

func zfsCrashInCommit(h *zfsHost) {
	h.takeNoted()
	for n, step := 0, "none yet"; step != ""; n++ {
		step = h.crashAt(n, zfsCommit)
		h.restart()
		if !h.hasCommitted() && step == "" {
			h.t.Fatal("there is no image")
		}
		h.check(h.images.Remove(h.t.Context(), zfsCommitted))
		all := h.tool("zfs", "list", "-Hr", "-o", "name", h.pool.Name)
		scratch, _ := filepath.Glob(filepath.Join(h.config.ImageDir, ".scratch*"))
		// The shelf, its base and the disk.
		if strings.Count(all, "/images-") != 2 || strings.Count(all, "/disks/") != 1 || len(scratch) > 0 {
			h.t.Fatalf("after a crash at %q there are %q and\n%s", step, scratch, all)
		}
	}
}

func zfsCrashInRemovalOfOrigins(h *zfsHost) {
	ctx := h.t.Context()
	for n, step := 0, "none yet"; step != ""; n++ {
		h.takeNoted()
		zfsCommit(h)
		h.takeNotes()
		h.check(h.images.Remove(ctx, h.image))
		if !h.hasCommitted() {
			h.t.Fatal("the image went with its origin")
		}
		step = h.crashAt(n, func(h *zfsHost) { h.check(h.images.Remove(ctx, zfsCommitted)) })
		h.restart()
		h.build()
		if all := h.tool("zfs", "list", "-Hr", "-o", "name", h.pool.Name); strings.Count(all, "/images-") != 2 || h.hasCommitted() {
			h.t.Fatalf("after a crash at %q and a build there are\n%s", step, all)
		}
	}
}
