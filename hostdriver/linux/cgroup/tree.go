//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	mountpoint = "/sys/fs/cgroup"
	// leaf holds the daemon on v2, where a group that divides memory may hold no process.
	leaf = "coppice-daemon"
)

var (
	v1Controllers = []string{"cpu", "cpuacct", "memory", "pids"}
	v2Controllers = []string{"cpu", "memory", "pids"}
)

// Own returns the group that this process was started in.
func Own() (Group, error) {
	if cgroups.IsCgroup2UnifiedMode() {
		paths, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
		if err != nil {
			return nil, err
		}
		return Group{unified: filepath.Join(mountpoint, strings.TrimSuffix(paths[unified], "/"+leaf))}, nil
	}
	own := Group{}
	for _, controller := range v1Controllers {
		dir, err := cgroups.GetOwnCgroupPath(controller)
		if err != nil {
			return nil, fmt.Errorf("finding the %s cgroup: %w", controller, err)
		}
		own[controller] = dir
	}
	// A host without it runs sandboxes, and refuses to pause them.
	if dir, err := cgroups.GetOwnCgroupPath(freezer); err == nil {
		own[freezer] = dir
	}
	return own, nil
}

// Missing names the controllers that sandboxes need and this group cannot hand down.
func (g Group) Missing() []string {
	if !g.Unified() {
		return nil
	}
	text, _ := cgroups.ReadFile(g[unified], "cgroup.controllers")
	available := strings.Fields(text)
	return slices.DeleteFunc(slices.Clone(v2Controllers), func(c string) bool { return slices.Contains(available, c) })
}

// Installation names the group that holds an installation's sandboxes.
func (g Group) Installation(id hostdriver.ID) Group {
	return g.Child("coppice-" + string(id))
}

// CreateInstallation makes that group, caps it so that the daemon and the host
// keep memory and process ids for themselves, and returns its memory limit.
func (g Group) CreateInstallation(id hostdriver.ID) (int64, error) {
	if missing := g.Missing(); len(missing) > 0 {
		return 0, fmt.Errorf("%s lacks the controllers %s: enable them in its parent's cgroup.subtree_control", g[unified], strings.Join(missing, ", "))
	}
	all := g.Installation(id)
	for _, dir := range all.dirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return 0, err
		}
	}
	if g.Unified() {
		if err := errors.Join(handDownControllers(g[unified]), handDownControllers(all[unified])); err != nil {
			return 0, err
		}
	}
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return 0, err
	}
	memory := g.tightest("memory", g.memoryFile("max", "limit_in_bytes"), int64(host.Totalram)*int64(host.Unit))
	memory = hostdriver.MemoryForInstances(memory)
	pidMax, err := readNumber("/proc/sys/kernel/pid_max")
	if err != nil {
		return 0, err
	}
	processes := g.tightest("pids", "pids.max", pidMax) / 8 * 7
	return memory, all.set(cgroups.Resources{Memory: memory, PidsLimit: &processes})
}

// handDownControllers lets a v2 group's children have limits, first moving its processes to a leaf if it must.
func handDownControllers(dir string) error {
	enable := func() error {
		return cgroups.WriteFile(dir, "cgroup.subtree_control", "+"+strings.Join(v2Controllers, " +"))
	}
	if err := enable(); !errors.Is(err, unix.EBUSY) {
		return err
	}
	pids, err := cgroups.GetPids(dir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, leaf), 0o755); err != nil {
		return err
	}
	for _, pid := range pids {
		if err := cgroups.WriteCgroupProc(filepath.Join(dir, leaf), pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return enable()
}

// NearMemoryLimit reports whether memory that cannot be taken back fills most of limit.
func (g Group) NearMemoryLimit(limit int64) bool {
	threshold := limit - limit/20
	// The total includes caches but is far quicker to read.
	total, err := readNumber(filepath.Join(g.Dir("memory"), g.memoryFile("current", "usage_in_bytes")))
	if err != nil || total < threshold {
		return false
	}
	usage, err := g.Usage()
	return err == nil && usage.Memory >= threshold
}

// cpuQuota converts a limit. Version 1 refuses a quota above an ancestor's, which binds anyway.
func (g Group) cpuQuota(milliCPU int64) int64 {
	quota := milliCPU * cpuPeriodMicros / 1000
	if g.Unified() {
		return quota
	}
	for dir := filepath.Dir(filepath.Dir(g["cpu"])); strings.HasPrefix(dir, mountpoint+"/"); dir = filepath.Dir(dir) {
		if above, err := readNumber(filepath.Join(dir, "cpu.cfs_quota_us")); err == nil && above > 0 {
			if period, err := readNumber(filepath.Join(dir, "cpu.cfs_period_us")); err == nil {
				quota = min(quota, above*cpuPeriodMicros/period)
			}
		}
	}
	return quota
}

func (g Group) memoryFile(v2Name, v1Name string) string {
	if g.Unified() {
		return "memory." + v2Name
	}
	return "memory." + v1Name
}

// tightest returns the lowest of ceiling and the limits on this group and its ancestors.
func (g Group) tightest(controller, file string, ceiling int64) int64 {
	for dir := g.Dir(controller); strings.HasPrefix(dir, mountpoint); dir = filepath.Dir(dir) {
		// "max" and a missing file both mean no limit.
		if limit, err := readNumber(filepath.Join(dir, file)); err == nil {
			ceiling = min(ceiling, limit)
		}
	}
	return ceiling
}

func readNumber(path string) (int64, error) {
	text, err := readSmall(path)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(text), 10, 64)
}
