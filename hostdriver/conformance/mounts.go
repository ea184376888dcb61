package conformance

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"coppice.dev/coppice/hostdriver"
)

// sharedVolume is a volume that every user may write to.
type sharedVolume struct {
	id     hostdriver.ID
	folder string
}

func (t *trial) openVolume(quota int64) sharedVolume {
	id := hostdriver.NewID()
	folder, err := t.driver.Volumes().Create(t.ctx, id, quota)
	t.must(err, "creating a volume")
	t.must(os.Chmod(folder, 0o777), "opening a volume to all")
	return sharedVolume{id, folder}
}

func (v sharedVolume) at(path string) hostdriver.Mount {
	return hostdriver.Mount{Source: v.folder, Path: path}
}

func (b *box) mount(mount hostdriver.Mount) {
	b.t.must(b.Mount(b.t.ctx, mount), "mounting at "+mount.Path)
}

func (b *box) unmount(mount hostdriver.Mount) {
	b.t.must(b.Unmount(b.t.ctx, mount), "unmounting "+mount.Path)
}

func (b *box) requireMounts(want ...hostdriver.Mount) {
	got, err := b.Mounts(b.t.ctx)
	b.t.must(err, "listing mounts")
	byPath := func(a, b hostdriver.Mount) int { return strings.Compare(a.Path, b.Path) }
	slices.SortFunc(got, byPath)
	slices.SortFunc(want, byPath)
	b.t.require(slices.Equal(got, want), "the mounts are listed as %v, not %v", got, want)
}

func volumeIsShared(t *trial) {
	writer, reader := t.newBox(defaultLimits), t.newBox(defaultLimits)
	volume := t.openVolume(defaultQuota)
	readOnly := volume.at("/home/user/new/data")
	readOnly.ReadOnly = true
	writer.mount(volume.at("/data"))
	reader.mount(readOnly)
	reader.requireMounts(readOnly)

	writer.succeeds("echo shared >/data/note && sudo cp /usr/bin/id /data/id && sudo chmod 4755 /data/id")
	reader.prints("cat new/data/note; ls -ld new new/data/id new/data/note | awk '{print $3}'", "shared\nroot\nroot\nuser")
	info, err := os.Lstat(filepath.Join(volume.folder, "id"))
	t.must(err, "reading a volume from the host")
	owner := info.Sys().(*syscall.Stat_t).Uid
	t.require(owner == 0, "root's file belongs to %d on the host", owner)
	writer.prints("/data/id -un", "user")

	for _, script := range []string{
		"touch new/data/other", "rm new/data/note", "chmod 600 new/data/note", "ln new/data/note linked",
		"umount new/data", "mount -o remount,rw new/data", "mount -u -w new/data",
	} {
		reader.fails("sudo " + script)
	}
	t.destroy(writer.link.ID)
	reader.prints("cat new/data/note", "shared")
	reader.unmount(readOnly)
	reader.prints("ls new/data", "")
}

func mountedVolumeIsLimited(t *trial) {
	b := t.newBox(defaultLimits)
	small, large := t.openVolume(smallQuota), t.openVolume(2*defaultQuota)
	b.mount(small.at("/small"))
	b.mount(large.at("/large"))
	// More than the instance's own disk takes.
	b.succeeds("dd if=/dev/urandom of=/large/big bs=1048576 count=80 conv=fsync")
	// cp has the file system share blocks if it can, which might count for nothing.
	overfill := "sudo cp /large/big /small/big"
	if t.driver.Capabilities().OS == "freebsd" {
		// OpenZFS shares them all in one transaction, and charges for them afterwards.
		overfill = "sudo dd if=/large/big of=/small/big bs=1048576 conv=fsync"
	}
	output := b.fails(overfill)
	t.require(strings.Contains(strings.ToLower(output), "quota exceeded"), "the write failed with: %s", output)
	b.succeeds(writeFile(8))
	t.must(t.driver.Volumes().SetQuota(t.ctx, small.id, 2*defaultQuota), "growing a volume")
	b.succeeds("cp /large/big /small/again && cmp /large/big /small/again")
}

func mountStaysInside(t *trial) {
	b := t.newBox(defaultLimits)
	volume := t.openVolume(defaultQuota)
	outside, err := os.MkdirTemp("", "coppice-self-test")
	t.must(err, "making a folder on the host")
	defer func() { _ = os.RemoveAll(outside) }()
	t.must(os.WriteFile(filepath.Join(volume.folder, "note"), nil, 0o644), "writing to a volume")
	b.succeeds("mkdir real && touch file && ln -s real near && ln -s '" + outside + "' far && ln -s '../../../../../../../../../.." + outside + "' up")

	refused := []string{"/", "/dev", "/dev/new"}
	if t.driver.Capabilities().OS == "linux" {
		refused = append(refused, "/proc", "/proc/sys", "/sys", "/run", "/run/coppice")
	}
	for _, name := range []string{"file", "near", "far", "up"} {
		refused = append(refused, "/home/user/"+name, "/home/user/"+name+"/below")
	}
	for _, path := range refused {
		err := b.Mount(t.ctx, volume.at(path))
		t.require(errors.Is(err, hostdriver.ErrMountPoint), "mounting at %s gave %v", path, err)
	}
	b.requireMounts()
	b.prints("ls real", "")

	// A folder and a link to the host's take turns at one name.
	stop := b.background(`touch began; python3 -c '
import os, time
end = time.time() + 120
while time.time() < end:
    for name in "real", "far":
        try:
            os.rename(name, "turn")
            os.rename("turn", name)
        except OSError:
            os.system("sudo mv turn spent%d" % time.time_ns())'`)
	defer stop()
	b.eventually("test -e began && pgrep python3")
	for range 40 {
		mount := volume.at("/home/user/turn/below")
		if err := b.Mount(t.ctx, mount); !errors.Is(err, hostdriver.ErrMountPoint) {
			t.must(err, "mounting while the path changes")
		}
		strays, err := os.ReadDir(outside)
		t.require(err == nil && len(strays) == 0, "a mount reached the host's %s: %v, %v", outside, strays, err)
		b.unmount(mount)
	}
	b.requireMounts()
}

func mountIsFoundAgain(t *trial) {
	b := t.newBox(defaultLimits)
	volume := t.openVolume(defaultQuota)
	moved, busy, kept := volume.at("/home/user/old/a b\\c"), volume.at("/busy"), volume.at("/kept")
	b.succeeds("mkdir old")
	for _, mount := range []hostdriver.Mount{moved, busy, kept} {
		b.mount(mount)
	}
	b.succeeds("echo here >/busy/note; cd /busy; sleep 601 <note >/dev/null 2>&1 &")
	b.succeeds("mv old new && ln -s / old && test -e new/*/note")

	b.adoptAgain()
	b.requireMounts(moved, busy, kept)
	for range 2 {
		b.unmount(moved)
		b.unmount(busy)
		b.requireMounts(kept)
	}
	b.prints("test ! -e new/*/note && test ! -e /busy/note && cat /kept/note", "here")
	b.mount(busy)
	b.prints("cat /busy/note", "here")

	t.stop(b.link.ID)
	b.startAgain().requireMounts()
}
