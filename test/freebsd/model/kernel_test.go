//go:build linux

package model_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver/console"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/internal/jail"
	"coppice.dev/coppice/test/freebsd/model"
	"coppice.dev/coppice/test/harness"
)

// host is a model whose helpers end the test on a surprise.
type host struct {
	*model.Host
	t *testing.T
}

func newHost(t *testing.T) host {
	h, err := model.New(model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	return host{h, t}
}

func (h host) gives(err, want error) {
	h.t.Helper()
	if !errors.Is(err, want) {
		h.t.Fatalf("got %v, want %v", err, want)
	}
}

func (h host) run(stdin, command string) string {
	h.t.Helper()
	out, err := h.Run(h.t.Context(), stdin, strings.Fields(command)...)
	h.gives(err, nil)
	return out.Stdout
}

func (h host) refuses(stdin, command, message string) {
	h.t.Helper()
	if _, err := h.Run(h.t.Context(), stdin, strings.Fields(command)...); !kernel.Said(err, message) {
		h.t.Errorf("`%s` with %q gave %v, want %q", command, stdin, err, message)
	}
}

func (h host) holds(want ...string) {
	h.t.Helper()
	if got := h.Inventory(); !slices.Equal(got, want) {
		h.t.Fatalf("the host holds %q, want %q", got, want)
	}
}

func jailNamed(name string) kernel.Parameters {
	return kernel.Parameters{}.String("name", name).Int("vnet", 1).Flag("persist")
}

func (h host) jailSet(p kernel.Parameters, flags int) (jid int, err error) {
	err = p.Call(func(iovecs [][]byte) (err error) { jid, err = h.JailSet(iovecs, flags); return err })
	return jid, err
}

func TestJailSetRefusesWhatFreeBSDRefuses(t *testing.T) {
	h := newHost(t)
	_, err := h.jailSet(jailNamed("taken"), kernel.JailCreate)
	h.gives(err, nil)
	for _, c := range []struct {
		parameters kernel.Parameters
		flags      int
		errno      error
		message    string
	}{
		{jailNamed("taken"), kernel.JailCreate, kernel.EEXIST, `jail "taken" already exists`},
		{jailNamed("a"), kernel.JailCreate | kernel.JailUpdate, kernel.EINVAL, "vnet cannot be changed"},
		{jailNamed("a").Flag("nopersist"), kernel.JailCreate, kernel.EINVAL, "must persist"},
		{jailNamed("a").Flag("mount.devfs"), kernel.JailCreate, kernel.EINVAL, "unknown parameter: mount.devfs"},
		{jailNamed("a").Buffer("securelevel", make([]byte, 8)), kernel.JailCreate, kernel.EINVAL, ""},
		{jailNamed("a").Buffer("path", []byte("/")), kernel.JailCreate, kernel.EINVAL, ""},
		{jailNamed("a").String("path", "/missing"), kernel.JailCreate, kernel.ENOENT, ""},
		{jailNamed("a").Int("vnet", 0), kernel.JailCreate, kernel.EINVAL, ""},
		{jailNamed("a.b"), kernel.JailCreate, kernel.ENOENT, `jail "a" not found`},
		{jailNamed(strings.Repeat("a", 256)), kernel.JailCreate, kernel.ENAMETOOLONG, ""},
	} {
		if _, err := h.jailSet(c.parameters, c.flags); !errors.Is(err, c.errno) || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%q gave %v, want %v and %q", c.parameters, err, c.errno, c.message)
		}
	}
	_, err = h.JailGet(kernel.Parameters{}.Int("lastjid", 0).Buffer("name", make([]byte, len("taken"))), 0)
	h.gives(err, kernel.EINVAL)
	h.gives(h.JailRemove(99), kernel.EINVAL)
	h.holds("jail taken")
}

func TestARemovedJailFreesItsNameAndReturnsItsInterfaces(t *testing.T) {
	h := newHost(t)
	jid, err := h.jailSet(jailNamed("a"), kernel.JailCreate)
	h.gives(err, nil)
	if name := h.run("", "ifconfig epair create"); name != "epair0a\n" {
		t.Fatalf("the first epair is %q", name)
	}
	h.run("", "ifconfig epair0b vnet a")
	h.refuses("", "ifconfig epair0b up", "does not exist")
	h.refuses("", "ifconfig epair0a group g1", "may not end in a digit")
	h.refuses("", "ifconfig epair0a name sixteen-letters-", "File name too long")
	h.refuses("", "ifconfig epair0a inet fe80::1/64", "bad value")
	h.refuses("", "route -j a add default 192.0.2.1", "Invalid argument")

	h.gives(h.JailRemove(jid), nil)
	_, err = h.JailGet(kernel.Parameters{}.String("name", "a"), 0)
	h.gives(err, kernel.ENOENT)
	h.refuses("", "ifconfig -j a", "jail not found")
	harness.Eventually(t, func() error { _, err := h.InterfaceFlags("epair0b"); return err })
	h.holds("epair epair0a", "epair epair0b")
	h.run("", "ifconfig epair0b destroy")
	h.holds()
}

func TestAGuestCannotAttachToAMissingJailOrWithAnOpenFolder(t *testing.T) {
	h := newHost(t)
	jid, err := h.jailSet(jailNamed("a"), kernel.JailCreate)
	h.gives(err, nil)
	folder, err := os.Open("/")
	h.gives(err, nil)
	defer func() { _ = folder.Close() }()
	for errno, jid := range map[kernel.Errno]int{kernel.EINVAL: jid + 1, kernel.EPERM: jid} {
		streams, fd, err := console.Pair()
		h.gives(err, nil)
		guestEnd := os.NewFile(uintptr(fd), "guest console")
		reap, err := h.Spawn("/bin/true", nil, []*os.File{guestEnd, guestEnd, guestEnd, folder})
		h.gives(errors.Join(err, guestEnd.Close()), nil)
		err = console.Boot(t.Context(), streams, jail.Boot{JID: jid}, jail.Ready)
		if err == nil || !strings.Contains(err.Error(), "jail_attach: "+errno.Error()) {
			t.Errorf("attaching to jail %d gave %v, want %v", jid, err, errno)
		}
		reap()
		h.gives(streams.Close(), nil)
	}
}

func TestMountsFollowLinksAndAnUnknownRulesetHidesNothing(t *testing.T) {
	dev, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	h := newHost(t)
	h.gives(os.Symlink(dev, link), nil)
	mount := func(kind, at string) kernel.Parameters {
		return kernel.Parameters{}.String("fstype", kind).String("fspath", at)
	}
	h.gives(h.Nmount(mount("devfs", link).Int("ruleset", 9), 0), kernel.EINVAL)
	h.gives(h.Nmount(mount("tmpfs", link).String("nr_inodes", "9"), 0), kernel.EINVAL)
	h.gives(h.Nmount(mount("devfs", link).String("ruleset", "9"), 0), nil)
	h.gives(h.Nmount(mount("fdescfs", link+"/fd"), 0), nil)
	h.holds("mount devfs "+dev, "mount fdescfs "+dev+"/fd")
	_, err := os.Lstat(dev + "/mem")
	h.gives(err, nil)
	h.gives(h.Unmount(dev, 0), kernel.EBUSY)
	h.gives(errors.Join(h.Unmount(dev+"/fd", 0), h.Unmount(dev, 0)), nil)
	h.gives(h.Unmount(dev, 0), kernel.EINVAL)

	h.run("", "devfs rule -s 9 add hide")
	h.run("", "devfs rule -s 9 add path null unhide")
	h.refuses("", "devfs rule -s 9 add 200 hide", "File exists")
	h.refuses("", "devfs rule -s 9 add unhide path zero", "unknown argument: path")
	h.gives(h.Nmount(mount("devfs", dev).String("ruleset", "9"), 0), nil)
	if entries, err := os.ReadDir(dev); len(entries) != 1 || entries[0].Name() != "null" {
		t.Errorf("the ruleset shows %v, %v", entries, err)
	}
}

func TestRctlReplacesDenialsAndPilesUpSignals(t *testing.T) {
	h := newHost(t)
	for rule, errno := range map[string]error{
		"jail:a:memoryuse:deny=1g":                                  kernel.EINVAL,
		"jail::maxproc:deny=1":                                      kernel.EINVAL,
		"jail:a:cputime:deny=1":                                     kernel.EOPNOTSUPP,
		"jail:a:pcpu:throttle=1":                                    kernel.EOPNOTSUPP,
		"jail:a:maxproc:deny=-1":                                    kernel.ERANGE,
		"loginclass:" + strings.Repeat("c", 33) + ":maxproc:deny=1": kernel.ENAMETOOLONG,
	} {
		h.gives(h.RctlAddRule(kernel.CString(rule)), errno)
	}
	for _, rule := range []string{"jail:a:maxproc:deny=1", "jail:a:maxproc:deny=2", "loginclass:a:memoryuse:sigkill=1/jail", "loginclass:a:memoryuse:sigkill=2/jail"} {
		h.gives(h.RctlAddRule(kernel.CString(rule)), nil)
	}
	h.holds("rctl jail:a:maxproc:deny=2", "rctl loginclass:a:memoryuse:sigkill=1/jail", "rctl loginclass:a:memoryuse:sigkill=2/jail")
	h.gives(h.RctlGetRules(kernel.CString("loginclass:a"), make([]byte, 30)), kernel.ERANGE)
	h.gives(h.RctlRemoveRule(kernel.CString("jail:b")), kernel.ESRCH)
	h.gives(h.RctlRemoveRule(kernel.CString("jail:")), nil)
	h.gives(h.RctlRemoveRule(kernel.CString("loginclass:")), nil)
	h.holds()
	h.SetSysctl("kern.racct.enable", 0)
	h.gives(h.RctlGetRacct(kernel.CString("jail:a"), make([]byte, 4096)), kernel.ENOSYS)
}

func TestWhatIsNotModelledFailsAndIsReportedAgainAtClose(t *testing.T) {
	h, err := model.New(model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	_, err = h.Run(t.Context(), "pass to example.com\n", "pfctl", "-f", "-")
	if closed := h.Close(); !errors.Is(err, model.ErrNotModelled) || !errors.Is(closed, model.ErrNotModelled) {
		t.Errorf("the load gave %v, and Close %v", err, closed)
	}
}
