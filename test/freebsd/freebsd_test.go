//go:build linux

package freebsd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/conformance"
	"coppice.dev/coppice/hostdriver/freebsd"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/hostdriver/zfs"
	"coppice.dev/coppice/test/freebsd/model"
	"coppice.dev/coppice/test/harness"
	"coppice.dev/coppice/test/zfsfuse"
)

// What every test shares. The model allows one host at a time, so no test is parallel.
var (
	pool     zfsfuse.Pool
	imageDir string
	// skeleton is base without the programs, which the model brings in from userland.
	skeleton, userland string
)

func TestMain(m *testing.M) {
	server, err := zfsfuse.Start()
	if err == nil {
		pool, err = server.NewPool(2 << 30)
		if err = errors.Join(err, makeSkeleton()); err == nil {
			m.Run()
		}
		err = errors.Join(err, server.Close())
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func makeSkeleton() error {
	_, root, err := harness.Base()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "freebsd")
	if err != nil {
		return err
	}
	skeleton, imageDir, userland = filepath.Join(dir, "skeleton"), filepath.Join(dir, "images"), filepath.Join(root, "usr")
	_, err = zfsfuse.Run("sh", "-ec", `umask 022; mkdir "$1"; cd "$1"
		cp -a "$0"/bin "$0"/sbin "$0"/lib* "$0"/etc "$0"/home "$0"/root .
		rm -r etc/ssl etc/resolv.conf
		ln -s /run/resolv.conf etc/resolv.conf
		mkdir -m 1777 tmp
		mkdir usr dev run proc sys mnt var .coppice`, root, skeleton)
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is a FreeBSD host that has been set up as docs/freebsd.md says, with one installation.
type machine struct {
	*model.Host
	t      *testing.T
	config hostdriver.Config
}

func newMachine(t *testing.T) *machine {
	t.Helper()
	host, err := model.New(model.Options{Usr: userland})
	must(t, err)
	m := &machine{Host: host, t: t, config: hostdriver.Config{
		Installation: hostdriver.NewID(), Dir: filepath.Join(t.TempDir(), "host"), ImageDir: imageDir, Dataset: pool.Name + "/coppice",
		GuestBinary: harness.Path("bin", "coppice-guest"), Subnet4: subnet4, Subnet6: subnet6,
	}}
	must(t, os.Mkdir(m.config.Dir, 0o700))
	t.Cleanup(func() { must(t, m.Close()) })
	m.startFirewall()
	return m
}

func (m *machine) startFirewall() {
	m.loadRuleset(shippedRuleset(m.t))
	m.tool("pfctl", "-e")
}

func shippedRuleset(t *testing.T) string {
	text, err := os.ReadFile(harness.Path("config", "freebsd", "pf.conf"))
	must(t, err)
	return string(text)
}

func (m *machine) loadRuleset(text string) {
	m.t.Helper()
	_, err := m.Run(m.t.Context(), text, "pfctl", "-f", "-")
	must(m.t, err)
}

func (m *machine) tool(command ...string) string {
	m.t.Helper()
	out, err := m.Run(m.t.Context(), "", command...)
	must(m.t, err)
	return out.Stdout
}

func openDriver(config hostdriver.Config, host kernel.Kernel) (hostdriver.Driver, error) {
	disks, err := zfs.Open(config)
	if err != nil {
		return nil, err
	}
	return freebsd.New(config, host, zfsfuse.FolderImages(disks.Images(), skeleton), disks)
}

// image builds base at its first use. It belongs to an installation that is never purged.
func (m *machine) image() string {
	m.t.Helper()
	if builtImage == "" {
		owner := m.config
		owner.Installation, owner.Dir = hostdriver.NewID(), filepath.Dir(imageDir)
		driver, err := openDriver(owner, m.Host)
		must(m.t, err)
		image, err := driver.Images().Build(m.t.Context(), "base", nil)
		must(m.t, errors.Join(err, driver.Close()))
		builtImage = image.Digest
	}
	return builtImage
}

var builtImage string

func TestTheDriverPassesTheConformanceSuite(t *testing.T) {
	m := newMachine(t)
	open := func() (hostdriver.Driver, error) { return openDriver(m.config, m.Host) }
	must(t, conformance.Run(t.Context(), open, m.image(), func(result conformance.Result) {
		t.Run(result.Name, func(t *testing.T) { must(t, result.Err) })
	}))
	m.purge()
}

func TestDoctorNamesTheLineThatMendsEachPrerequisite(t *testing.T) {
	harness.NewHost(t, harness.HostOptions{Addresses: []string{"198.51.100.10/24"}, DefaultRoute: true})
	m := newMachine(t)
	problems := func() map[string]string {
		fixes := map[string]string{}
		for _, check := range freebsd.Checks(t.Context(), m.config, m.Host) {
			if check.Problem != "" {
				fixes[check.Name] = check.Fix
			}
		}
		return fixes
	}
	m.SetSysctl("vfs.inotify.max_user_instances", 16384)
	m.tool("sysctl", "net.inet.ip.forwarding=1")
	if found := problems(); len(found) > 0 {
		t.Fatalf("a host that is set up has %v", found)
	}

	m.SetSysctl("kern.racct.enable", 0)
	m.SetSysctl("kern.osreldate", 1403000)
	m.SetSysctl("kern.features.vimage", nil)
	m.tool("sysctl", "net.inet.ip.forwarding=0")
	m.loadRuleset(strings.Replace(shippedRuleset(t), "anchors 8704", "anchors 512", 1))
	m.tool("pfctl", "-d")
	m.tool("devfs", "rule", "-s", "7801", "add", "path", "mem", "unhide")
	found := problems()
	for name, line := range map[string]string{
		"resource accounting":    "echo kern.racct.enable=1 >>/boot/loader.conf",
		"FreeBSD version":        "freebsd-update",
		"VNET":                   "options VIMAGE",
		"net.inet.ip.forwarding": "sysctl net.inet.ip.forwarding=1",
		"pf":                     "service pf start",
		"pf's anchor limit":      "set limit anchors 8704",
		"devfs ruleset":          "devfs rule -s 7801 delset",
	} {
		if !strings.Contains(found[name], line) {
			t.Errorf("the fix for %s is %q", name, found[name])
		}
	}
}
