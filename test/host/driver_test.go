//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux"
	"coppice.dev/coppice/internal/envd"
	"coppice.dev/coppice/test/harness"
)

const bareQuota = 16 << 20

// bareDriver is the Linux driver with no daemon above it, for what the conformance suite cannot ask of every host.
type bareDriver struct {
	hostdriver.Driver
	t      *testing.T
	config hostdriver.Config
	image  string
}

func newBareDriver(t *testing.T) *bareDriver {
	digest, root, err := harness.Base()
	must(t, err)
	d := &bareDriver{t: t, image: digest, config: hostdriver.Config{
		Installation: hostdriver.NewID(), Dir: t.TempDir(), ImageDir: t.TempDir(), GuestBinary: harness.Path("bin", "coppice-guest"),
		Subnet4: netip.MustParsePrefix("10.213.0.0/16"), Subnet6: netip.MustParsePrefix("fd00:213::/64"),
	}}
	must(t, os.Symlink(filepath.Dir(root), filepath.Join(d.config.ImageDir, strings.TrimPrefix(digest, "sha256:"))))
	d.open()
	t.Cleanup(func() {
		ctx := context.Background()
		for _, id := range d.Leases().List() {
			must(t, errors.Join(d.Runtime().Destroy(ctx, id), d.Leases().Release(id)))
		}
		must(t, errors.Join(d.Purge(ctx), d.Close()))
	})
	return d
}

func (d *bareDriver) open() {
	var err error
	d.Driver, err = linux.Open(d.config)
	must(d.t, err)
	must(d.t, d.Setup(d.t.Context()))
}

func (d *bareDriver) volume(path string) hostdriver.Mount {
	folder, err := d.Volumes().Create(d.t.Context(), hostdriver.NewID(), bareQuota)
	must(d.t, err)
	must(d.t, os.Chmod(folder, 0o777))
	return hostdriver.Mount{Source: folder, Path: path}
}

type bareInstance struct {
	hostdriver.Instance
	t  *testing.T
	id hostdriver.ID
}

func (d *bareDriver) newInstance() bareInstance {
	id := hostdriver.NewID()
	_, err := d.Storage().Create(d.t.Context(), id, d.image, bareQuota)
	must(d.t, err)
	return d.start(id)
}

func (d *bareDriver) start(id hostdriver.ID) bareInstance {
	disk, err := d.Storage().Open(d.t.Context(), id, d.image)
	must(d.t, err)
	slot, err := d.Leases().Acquire(id)
	must(d.t, err)
	instance, err := d.Runtime().Start(d.t.Context(), hostdriver.Spec{
		ID: id, Slot: slot, Disk: disk, Nameserver: d.Network().Nameserver(),
		Limits: hostdriver.Limits{MilliCPU: 1000, Memory: 128 << 20, Processes: 64},
	})
	must(d.t, err)
	return bareInstance{instance, d.t, id}
}

func (i bareInstance) try(script string) error {
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return i.Dial(ctx) }, DisableKeepAlives: true,
	}}
	var output strings.Builder
	code, err := envd.Run(i.t.Context(), client, "http://agent", envd.Command{Path: "bash", Args: []string{"-c", script}, Stdout: &output, Stderr: &output})
	if err == nil && code != 0 {
		err = fmt.Errorf("`%s` exited with %d: %s", script, code, output.String())
	}
	return err
}

func (i bareInstance) sh(script string) {
	i.t.Helper()
	must(i.t, i.try(script))
}

func (i bareInstance) requireNoMounts() {
	i.t.Helper()
	if mounts, err := i.Mounts(i.t.Context()); err != nil || len(mounts) > 0 {
		i.t.Fatalf("the mounts are %v, %v", mounts, err)
	}
}

// leaveFreezer makes an instance as a daemon did that knew no pause. Cgroup v2 has no such difference.
func (d *bareDriver) leaveFreezer(id hostdriver.ID) {
	if cgroups.IsCgroup2UnifiedMode() {
		return
	}
	own, err := cgroups.GetOwnCgroupPath("freezer")
	must(d.t, err)
	all := filepath.Join(own, "coppice-"+string(d.config.Installation))
	group := filepath.Join(all, string(id))
	harness.Eventually(d.t, func() error {
		pids, _ := cgroups.GetPids(group)
		for _, pid := range pids {
			_ = cgroups.WriteCgroupProc(own, pid)
		}
		return os.Remove(group)
	})
	must(d.t, os.Remove(all))
	path := filepath.Join(d.config.Dir, "runs.json")
	runs, err := os.ReadFile(path)
	must(d.t, err)
	before, after, found := strings.Cut(string(runs), fmt.Sprintf(`"freezer":%q,`, all))
	if !found {
		d.t.Fatalf("%s does not name the freezer", runs)
	}
	must(d.t, os.WriteFile(path, []byte(before+after), 0o600))
}

func TestAnInstanceOfAnOlderDaemonFreezesWhileItForks(t *testing.T) {
	d := newBareDriver(t)
	i := d.newInstance()
	i.sh("for _ in 1 2 3; do (while ((SECONDS < 120)); do sleep 0.01; done >/dev/null 2>&1 &); done")
	must(t, d.Close())
	d.leaveFreezer(i.id)
	d.open()
	var err error
	i.Instance, err = d.Runtime().Adopt(t.Context(), i.id)
	must(t, err)

	must(t, i.Thaw(t.Context()))
	must(t, i.Freeze(t.Context()))
	before, err := i.Usage(t.Context())
	must(t, err)
	d.newInstance().sh("sleep 0.3")
	if after, err := i.Usage(t.Context()); err != nil || after.CPU != before.CPU {
		t.Errorf("frozen, its processor time went from %v to %v, %v", before.CPU, after.CPU, err)
	}
	must(t, i.Thaw(t.Context()))
	i.sh("test $(pgrep -cx bash) -ge 3")
	must(t, i.Freeze(t.Context()))
	must(t, d.Runtime().Destroy(t.Context(), i.id))
}

func TestAMountIsEndedWhileItsParentKeepsMoving(t *testing.T) {
	d := newBareDriver(t)
	i, mount := d.newInstance(), d.volume("/run/lock/0/data")
	must(t, i.Mount(t.Context(), mount))
	i.sh(`cd /run/lock; sudo python3 -c '
import os
for n in range(10_000_000):
    os.rename(str(n), str(n + 1))' >/dev/null 2>&1 &`)
	harness.Eventually(t, func() error { return i.try("test ! -e /run/lock/0") })
	must(t, i.Unmount(t.Context(), mount))
	i.requireNoMounts()
	i.sh("pgrep python3")
}

func TestAMountIsEndedAfterItWasMovedBeneathAnother(t *testing.T) {
	d := newBareDriver(t)
	i, hidden, cover := d.newInstance(), d.volume("/home/user/parent/data"), d.volume("/home/user/cover")
	i.sh("mkdir parent cover; cd cover; (until test -e ~/go; do sleep 0.02; done; mv ~/parent .) >/dev/null 2>&1 &")
	must(t, errors.Join(i.Mount(t.Context(), hidden), i.Mount(t.Context(), cover)))
	harness.Eventually(t, func() error { return i.try("touch go; test ! -e parent") })
	must(t, i.Unmount(t.Context(), hidden))
	i.requireNoMounts()
}

func TestAnInstancePinsNoMountOfTheHosts(t *testing.T) {
	d := newBareDriver(t)
	// Its loop device goes only with the last mount, in whatever namespace.
	other := newBareDriver(t)
	mount := other.volume("/data")
	user := d.newInstance()
	must(t, user.Mount(t.Context(), mount))
	bystander := d.newInstance()
	must(t, errors.Join(user.Unmount(t.Context(), mount), other.Purge(t.Context())))
	harness.Eventually(t, func() error {
		files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
		for _, file := range files {
			if name, _ := os.ReadFile(file); strings.Contains(string(name), string(other.config.Installation)) {
				return fmt.Errorf("%s is still in use", name)
			}
		}
		return nil
	})
	bystander.sh("true")
}

func TestADiskOverItsQuotaStartsWritableAndCanBeCleared(t *testing.T) {
	d := newBareDriver(t)
	i := d.newInstance()
	i.sh("head -c 12M /dev/urandom >big; sync big")
	must(t, d.Storage().SetQuota(t.Context(), i.id, bareQuota/2))
	must(t, d.Runtime().Destroy(t.Context(), i.id))
	i = d.start(i.id)
	i.sh("grep '^overlay / overlay rw' /proc/mounts")
	i.sh("! head -c 1M /dev/urandom >more && rm big")
	harness.Eventually(t, func() error { return i.try("head -c 1M /dev/urandom >more") })
}
