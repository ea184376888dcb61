//go:build linux

package freebsd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func TestAJailGetsWhatItsImageLacksThroughNoLink(t *testing.T) {
	m := newMachine(t)
	image, outside := m.image(), t.TempDir()
	d, err := openDriver(m.config, m.Host)
	must(t, err)
	must(t, d.Setup(t.Context()))
	// start changes a root, in which a name leads to the host's folder, and reads its resolv.conf's link.
	start := func(linked string) (string, error) {
		ctx, id := context.Background(), hostdriver.NewID()
		disk, err := d.Storage().Create(ctx, id, image, 16<<20)
		must(t, err)
		in := func(path string) string { return filepath.Join(disk.Path, path) }
		must(t, errors.Join(os.Remove(in("etc/resolv.conf")), os.Rename(in(linked), in("aside")), os.Symlink(outside, in(linked))))
		_, err = d.Runtime().Start(ctx, hostdriver.Spec{
			ID: id, Disk: disk, Nameserver: d.Network().Nameserver(), Limits: hostdriver.Limits{MilliCPU: 1000, Memory: 128 << 20, Processes: 64},
		})
		target, _ := os.Readlink(in("etc/resolv.conf"))
		must(t, errors.Join(d.Runtime().Destroy(ctx, id), d.Storage().Destroy(ctx, id)))
		return target, err
	}
	if target, err := start("tmp"); err != nil || target != "/run/resolv.conf" {
		t.Errorf("resolv.conf leads to %q: %v", target, err)
	}
	_, err = start("etc")
	must(t, err)
	if _, err := start("run"); err == nil || !strings.Contains(err.Error(), "/run: it is not a folder") {
		t.Errorf("a link for /run gave %v", err)
	}
	if left, err := os.ReadDir(outside); err != nil || len(left) > 0 {
		t.Errorf("the host's folder has %v, %v", left, err)
	}
	must(t, d.Close())
	m.purge()
}
