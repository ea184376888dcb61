//go:build linux

package host

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/disks"
)

func TestAnEmptyImageStarts(t *testing.T) {
	d := newBareDriver(t)
	image, err := d.ImageFiles().Write(t.Context(), func(string) (string, error) { return "sha256:" + strings.Repeat("e", 64), nil })
	must(t, err)
	d.image = image.Digest
	disk, err := d.Storage().Open(t.Context(), d.newInstance().id, d.image)
	must(t, err)
	_, err = os.Stat(filepath.Join(disk.Path, disks.UpperDir, "etc", "resolv.conf"))
	must(t, err)
}

func TestARootWithLinksForItsMountPointsStartsWithEveryMask(t *testing.T) {
	d := newBareDriver(t)
	id, outside := hostdriver.NewID(), t.TempDir()
	disk, err := d.Storage().Create(t.Context(), id, d.image, bareQuota)
	must(t, err)
	in := func(path string) string { return filepath.Join(disk.Path, disks.UpperDir, path) }
	must(t, errors.Join(
		os.Symlink(outside, in("proc")), os.Symlink("/usr", in("dev")), os.Symlink("/var/run", in("run")), os.WriteFile(in("sys"), nil, 0o644),
		unix.Mknod(in("tmp"), unix.S_IFCHR, 0), os.Mkdir(in("etc"), 0o755), unix.Mknod(in("etc/hosts"), unix.S_IFCHR, 0),
		os.Symlink(outside+"/resolv.conf", in("etc/resolv.conf")),
	))
	i := d.start(id)
	i.sh("for dir in /proc /sys /dev /run; do test ! -L $dir && mountpoint $dir || exit; done")
	i.sh(`test -c /proc/cmdline && test -z "$(ls /sys/fs/btrfs)" && grep ' /proc/sys proc ro' /proc/mounts`)
	i.sh("touch /tmp/mine && grep nameserver /etc/resolv.conf && grep localhost /etc/hosts")
	if left, err := os.ReadDir(outside); err != nil || len(left) > 0 {
		t.Errorf("the host's folder has %v, %v", left, err)
	}
}
