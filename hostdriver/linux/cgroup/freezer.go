//go:build linux

package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	freezer = "freezer"
	// freezePatience bounds the wait for a process that is stuck in the kernel.
	freezePatience = 30 * time.Second
)

// BorrowFreezer completes a v1 group that was recorded by a daemon that used no freezer.
func (g Group) BorrowFreezer(from Group) {
	if !g.Unified() && g[freezer] == "" && from[freezer] != "" {
		g[freezer] = from[freezer]
	}
}

// Freeze returns once no process in the group runs. If it fails, they all do.
// The files that it writes are the host's, so nothing inside can undo it.
func (g Group) Freeze(ctx context.Context) error {
	if g.Dir(freezer) == "" {
		return fmt.Errorf("pausing is %w: mount the freezer cgroup controller", hostdriver.ErrUnsupported)
	}
	ctx, cancel := context.WithTimeout(ctx, freezePatience)
	defer cancel()
	attempt := g.freezeV1
	if g.Unified() {
		attempt = g.freezeV2
	}
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		frozen, err := attempt()
		if frozen {
			return nil
		}
		if err == nil && ctx.Err() != nil {
			err = fmt.Errorf("a process is waiting in the kernel, perhaps for a bucket or a slow disk: %w", ctx.Err())
		}
		if err != nil {
			return errors.Join(fmt.Errorf("freezing: %w", err), g.Thaw())
		}
		time.Sleep(pause)
	}
}

func (g Group) freezeV2() (bool, error) {
	if err := cgroups.WriteFile(g[unified], "cgroup.freeze", "1"); err != nil {
		return false, err
	}
	events, err := readSmall(g[unified] + "/cgroup.events")
	return strings.Contains(events, "frozen 1"), err
}

// freezeV1 also gathers the processes of a sandbox that was started outside
// the freezer. Each freezes as it arrives, so they cannot outrun it by forking.
func (g Group) freezeV1() (bool, error) {
	dir := g[freezer]
	all, err := cgroups.GetAllPids(g["pids"])
	if err != nil {
		return false, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return false, err
	}
	wasFrozen := g.freezerState() == string(cgroups.Frozen)
	if err := cgroups.WriteFile(dir, "freezer.state", string(cgroups.Frozen)); err != nil {
		return false, err
	}
	inside, err := cgroups.GetAllPids(dir)
	if err != nil {
		return false, err
	}
	slices.Sort(inside)
	outside := slices.DeleteFunc(all, func(pid int) bool {
		_, found := slices.BinarySearch(inside, pid)
		return found || pid == 0 || pid == os.Getpid()
	})
	for _, pid := range outside {
		if err := cgroups.WriteCgroupProc(dir, pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return false, err
		}
	}
	return wasFrozen && len(outside) == 0, nil
}

// freezerState is empty for a group that v1's freezer does not have.
func (g Group) freezerState() string {
	if g[freezer] == "" {
		return ""
	}
	state, _ := readSmall(g[freezer] + "/freezer.state")
	return strings.TrimSpace(state)
}

// Frozen reports whether the group has been told to freeze.
func (g Group) Frozen() bool {
	if g.Unified() {
		asked, _ := readNumber(g[unified] + "/cgroup.freeze")
		return asked == 1
	}
	state := g.freezerState()
	return state != "" && state != string(cgroups.Thawed)
}

// Thaw is one write, and waits for nothing.
func (g Group) Thaw() error {
	var err error
	if g.Unified() {
		err = cgroups.WriteFile(g[unified], "cgroup.freeze", "0")
	} else if g[freezer] != "" {
		err = cgroups.WriteFile(g[freezer], "freezer.state", string(cgroups.Thawed))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// KillFrozen ends a frozen v1 group, where a signal lands only with a thaw.
// Every process has its signal before that, so none runs again.
func (g Group) KillFrozen() error {
	if g.Unified() || !g.Frozen() {
		return nil
	}
	pids, err := cgroups.GetAllPids(g[freezer])
	for _, pid := range pids {
		if pid > 0 && pid != os.Getpid() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return errors.Join(err, g.Thaw())
}
