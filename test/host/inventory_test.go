//go:build linux

package host

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver/linux/cgroup"
	"coppice.dev/coppice/internal/datadir"
	"coppice.dev/coppice/test/harness"
)

// installation finds an installation's things in the kernel and on the disk, without the driver's own lists.
type installation struct{ id, dir string }

func installationOf(t *testing.T, d *harness.Daemon) installation {
	t.Helper()
	dir, err := datadir.Open(d.Dir)
	must(t, err)
	return installation{id: dir.Installation, dir: d.Dir}
}

func (i installation) link(instance string) string { return "cp" + i.id[:5] + instance }

// processes maps each instance to its processes' ids.
func (i installation) processes() map[string][]int {
	member := regexp.MustCompile(`/coppice-` + i.id + `/([a-z2-7]{8})`)
	found := map[string][]int{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range paths {
		groups, _ := os.ReadFile(path)
		if match := member.FindSubmatch(groups); match != nil {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			found[string(match[1])] = append(found[string(match[1])], pid)
		}
	}
	return found
}

// killAll ends an instance's processes from outside, as a reboot would.
func (i installation) killAll(t *testing.T, instance string) {
	t.Helper()
	pids := i.processes()[instance]
	if len(pids) == 0 {
		t.Fatalf("%s has no process", instance)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

func (i installation) cgroups(t *testing.T) []string {
	t.Helper()
	own, err := cgroup.Own()
	must(t, err)
	var found []string
	for _, dir := range own {
		if _, err := os.Stat(filepath.Join(dir, "coppice-"+i.id)); err == nil {
			found = append(found, filepath.Join(dir, "coppice-"+i.id))
		}
	}
	return found
}

func (i installation) mounts(t *testing.T) []string {
	t.Helper()
	table, err := os.ReadFile("/proc/self/mounts")
	must(t, err)
	return regexp.MustCompile(regexp.QuoteMeta(i.dir)+`/\S*`).FindAllString(string(table), -1)
}

// instances lists, for each kind of thing, the instances that have one.
func (i installation) instances(t *testing.T) map[string][]string {
	t.Helper()
	kinds := map[string][]string{"process": nil, "cgroup": nil, "link": nil, "lease": nil, "disk": nil, "socket": nil}
	for instance := range i.processes() {
		kinds["process"] = append(kinds["process"], instance)
	}
	addEntries := func(kind, dir string, wanted func(fs.DirEntry) bool) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if wanted(entry) {
				kinds[kind] = append(kinds[kind], entry.Name())
			}
		}
	}
	for _, dir := range i.cgroups(t) {
		addEntries("cgroup", dir, fs.DirEntry.IsDir)
	}
	addEntries("disk", filepath.Join(i.dir, "host", "disks"), func(entry fs.DirEntry) bool {
		return !slices.Contains([]string{"quarantine", "drafts", "ledger", "snapshots"}, entry.Name())
	})
	addEntries("socket", filepath.Join(i.dir, "host", "sockets"), func(fs.DirEntry) bool { return true })
	links, err := net.Interfaces()
	must(t, err)
	for _, link := range links {
		if instance, ours := strings.CutPrefix(link.Name, i.link("")); ours {
			kinds["link"] = append(kinds["link"], instance)
		}
	}
	leases, _ := filepath.Glob("/var/run/coppice-leases/*")
	for _, lease := range leases {
		holder, _ := os.Readlink(lease)
		if instance, ours := strings.CutPrefix(holder, i.id+":"); ours {
			kinds["lease"] = append(kinds["lease"], instance)
		}
	}
	for kind, list := range kinds {
		kinds[kind] = slices.Compact(slices.Sorted(slices.Values(list)))
	}
	return kinds
}

// awaitOnly waits until the host has all of these running sandboxes' things, and nothing else.
func awaitOnly(t *testing.T, d *harness.Daemon, sandboxes ...*v1.Sandbox) {
	t.Helper()
	var want []string
	for _, sandbox := range sandboxes {
		want = append(want, sandbox.Status.Instance)
	}
	slices.Sort(want)
	here := installationOf(t, d)
	harness.Eventually(t, func() error {
		for kind, got := range here.instances(t) {
			if !slices.Equal(got, want) {
				return fmt.Errorf("%v have a %s, and only %v should", got, kind, want)
			}
		}
		if claims := metric(t, d, "coppice_sandboxes"); int(claims) != len(want) {
			return fmt.Errorf("the host holds %g claims, not %d", claims, len(want))
		}
		return nil
	})
	if mounts := here.mounts(t); !slices.Equal(mounts, []string{filepath.Join(d.Dir, "host", "disks")}) {
		t.Errorf("the daemon's namespace has these mounts: %v", mounts)
	}
}
