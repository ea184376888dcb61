//go:build linux

// Package cgroup limits and measures sandboxes on cgroup v1 and v2. It is not
// offered to other programs.
//
// Beneath the daemon's own group, in each hierarchy:
//
//	coppice-<installation>/   what all sandboxes may use together
//	  <instance>/             the sandbox's limits; the agent lives here
//	    work/                 the process limit for commands
//	      <n>/                one command, made by the agent
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	v1 "github.com/opencontainers/cgroups/fs"
	v2 "github.com/opencontainers/cgroups/fs2"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/container"
)

const (
	cpuPeriodMicros = 100_000
	// agentThreads is the agent's allowance on top of the commands' process limit.
	agentThreads = 256
	// unified is the key of the only hierarchy on cgroup v2.
	unified = ""
)

// Group is one cgroup: its folder for each v1 controller, or its one v2 folder.
type Group map[string]string

// Child names a group beneath this one.
func (g Group) Child(name string) Group {
	child := Group{}
	for controller, dir := range g {
		child[controller] = filepath.Join(dir, name)
	}
	return child
}

// Unified reports whether this is cgroup v2.
func (g Group) Unified() bool {
	return g[unified] != ""
}

// Dir is the folder that holds a controller's files.
func (g Group) Dir(controller string) string {
	if g.Unified() {
		return g[unified]
	}
	return g[controller]
}

// dirs lists each folder once, as v1 controllers may share a hierarchy.
func (g Group) dirs() []string {
	return slices.Compact(slices.Sorted(maps.Values(g)))
}

// Existing counts the controllers for which the group has been made.
func (g Group) Existing() int {
	count := 0
	for _, dir := range g {
		if cgroups.PathExists(dir) {
			count++
		}
	}
	return count
}

// CommandDirs are the folders in which the agent groups commands, that of pids first.
func (g Group) CommandDirs() []string {
	return slices.Compact([]string{g.Dir("pids"), g.Dir("cpu")})
}

func (g Group) manager() (cgroups.Manager, error) {
	config := &cgroups.Cgroup{Resources: &cgroups.Resources{}}
	if g.Unified() {
		return v2.NewManager(config, g[unified])
	}
	return v1.NewManager(config, maps.Clone(g))
}

func (g Group) set(resources cgroups.Resources) error {
	manager, err := g.manager()
	if err != nil {
		return err
	}
	resources.SkipDevices = true
	// Swap would let a sandbox pass its limit and slow the whole host.
	if g.Unified() || cgroups.PathExists(filepath.Join(g["memory"], "memory.memsw.limit_in_bytes")) {
		resources.MemorySwap = resources.Memory
	}
	return manager.Set(&resources)
}

// CreateSandbox makes a sandbox's groups, and lets its agent, which runs as
// owner, move threads among them. The files that hold limits stay the host's.
func (g Group) CreateSandbox(owner int, limits hostdriver.Limits) error {
	for _, dir := range g.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	delegated := []string{container.WorkCgroup, "tasks"}
	if g.Unified() {
		delegated = []string{container.WorkCgroup, "cgroup.threads", "cgroup.procs"}
	}
	for _, dir := range g.CommandDirs() {
		if err := os.Mkdir(filepath.Join(dir, container.WorkCgroup), 0o755); err != nil {
			return err
		}
		// The daemon's umask must not shut the agent out.
		if err := os.Chmod(dir, 0o755); err != nil {
			return err
		}
		for _, name := range delegated {
			if err := os.Chown(filepath.Join(dir, name), owner, owner); err != nil {
				return err
			}
		}
	}
	if g.Unified() {
		// Only a threaded subtree may have a process, the agent, at its root.
		work := filepath.Join(g[unified], container.WorkCgroup)
		if err := errors.Join(
			cgroups.WriteFile(work, "cgroup.type", "threaded"),
			cgroups.WriteFile(g[unified], "cgroup.subtree_control", "+pids +cpu"),
			cgroups.WriteFile(work, "cgroup.subtree_control", "+pids +cpu"),
		); err != nil {
			return err
		}
	}
	if err := os.Chmod(filepath.Join(g.Dir("pids"), container.WorkCgroup, "pids.max"), 0o644); err != nil {
		return err
	}
	return g.SetLimits(limits)
}

// SetLimits changes a sandbox's limits. It refuses a memory limit below what is in use.
func (g Group) SetLimits(limits hostdriver.Limits) error {
	// On v2 the kernel would kill to fit the new limit.
	if g.NearMemoryLimit(limits.Memory) && limits.Memory < g.tightest("memory", g.memoryFile("max", "limit_in_bytes"), math.MaxInt64) {
		return hostdriver.ErrMemoryInUse
	}
	if err := g.set(cgroups.Resources{
		Memory:    limits.Memory,
		CpuPeriod: cpuPeriodMicros,
		CpuQuota:  g.cpuQuota(limits.MilliCPU),
		PidsLimit: new(limits.Processes + agentThreads),
	}); err != nil {
		return fmt.Errorf("setting limits: %w", err)
	}
	if !g.Unified() {
		// Version 1 counts TCP's buffers apart, and only once they have a limit.
		err := cgroups.WriteFile(g["memory"], "memory.kmem.tcp.limit_in_bytes", strconv.FormatInt(limits.Memory/4, 10))
		if errors.Is(err, unix.EBUSY) {
			return hostdriver.ErrMemoryInUse
		}
		if err != nil {
			return fmt.Errorf("limiting socket buffers: %w", err)
		}
	}
	work := filepath.Join(g.Dir("pids"), container.WorkCgroup)
	return cgroups.WriteFile(work, "pids.max", strconv.FormatInt(limits.Processes, 10))
}

// JoinThread moves the calling thread into a v1 group, so that what it forks starts there.
func (g Group) JoinThread() error {
	for _, dir := range g.dirs() {
		if err := cgroups.WriteFile(dir, "tasks", "0"); err != nil {
			return err
		}
	}
	return nil
}

// Processes lists those in the group that this PID namespace can see. The agent is among them.
func (g Group) Processes() ([]int, error) {
	pids, err := cgroups.GetPids(g.Dir("pids"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return pid == 0 }), err
}

// Populated reports whether the group has processes, in any PID namespace.
func (g Group) Populated() bool {
	count, err := cgroups.ReadFile(g.Dir("pids"), "pids.current")
	return err == nil && strings.TrimSpace(count) != "0"
}

// Remove deletes the group and those beneath it. It waits briefly for processes that are ending.
func (g Group) Remove() error {
	var problems []error
	for _, dir := range g.dirs() {
		problems = append(problems, cgroups.RemovePath(dir))
	}
	return errors.Join(problems...)
}

// RemoveIfEmpty deletes the group unless it has processes or children.
func (g Group) RemoveIfEmpty() {
	for _, dir := range g.dirs() {
		_ = unix.Rmdir(dir)
	}
}
