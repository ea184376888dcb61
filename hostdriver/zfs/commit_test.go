//go:build linux

package zfs_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func TestCommittedImagesShareBlocksAndTheLastTakesItsOriginsAlong(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64*mebibyte)
	i, base := s.install(t)
	ctx, images := t.Context(), []string{base}
	for n := range 2 {
		snapshot, digest := hostdriver.NewID(), fmt.Sprintf("sha256:%064d", n)
		disk, root := i.newDisk(t, images[n], 16*mebibyte)
		leaveNote(t, root, strconv.Itoa(n))
		check(t, i.Snapshots().Take(ctx, snapshot, disk))
		check(t, i.Snapshots().Commit(ctx, snapshot, images[n], digest))
		requireError(t, i.images.Remove(ctx, images[n]), string(disk))
		check(t, i.Destroy(ctx, disk))
		check(t, i.Snapshots().Destroy(ctx, snapshot))
		images = append(images, digest)
	}
	if used := must(strconv.Atoi(tool(t, "zfs", "get", "-Hp", "-o", "value", "used", s.Name)))(t); used > 5*mebibyte {
		t.Errorf("three images of 3 MiB take %d bytes", used)
	}

	disk, root := i.newDisk(t, images[2], 16*mebibyte)
	check(t, i.images.Remove(ctx, images[0]))
	check(t, i.images.Remove(ctx, images[1]))
	requireNote(t, root, "1")
	check(t, i.Destroy(ctx, disk))
	check(t, i.images.Remove(ctx, images[2]))
	if left := strings.Join(s.datasets(t), " "); strings.Contains(left, "@") || strings.Contains(left, "/disks/") {
		t.Errorf("%s are left", left)
	}
}
