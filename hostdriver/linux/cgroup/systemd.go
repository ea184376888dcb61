//go:build linux

package cgroup

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// scopedVariable marks a process that Delegate has already moved.
const scopedVariable = "_COPPICE_SCOPED"

// UnderSystemd reports whether systemd owns the unified tree, where only a delegated unit may make groups.
func UnderSystemd() bool {
	own, err := Own()
	_, missing := os.Stat("/run/systemd/system")
	return err == nil && missing == nil && own.Unified()
}

// Delegate runs this program again, under the same process id, in a systemd
// scope of its own. A login session's scope is not ours to divide, and its end
// could take the sandboxes with it. Delegate returns if no move is needed.
func Delegate() error {
	if !UnderSystemd() || os.Getenv(scopedVariable) != "" || inDelegatedUnit() {
		return nil
	}
	systemdRun, err := exec.LookPath("systemd-run")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{"systemd-run", "--quiet", "--scope", "--collect", "--description=Coppice and its sandboxes",
		"--property=Delegate=yes", "--property=TasksMax=infinity", "--slice=system.slice", "--", self}
	return syscall.Exec(systemdRun, append(args, os.Args[1:]...), append(os.Environ(), scopedVariable+"=1"))
}

// inDelegatedUnit reports whether this process may divide the group that it is in.
func inDelegatedUnit() bool {
	own, err := Own()
	if err != nil {
		return false
	}
	unit := own[unified][strings.LastIndex(own[unified], "/")+1:]
	if !strings.HasSuffix(unit, ".scope") && !strings.HasSuffix(unit, ".service") {
		// Somebody made this group by hand, for us to divide.
		return true
	}
	answer, err := exec.Command("systemctl", "show", "--property=Delegate", "--value", "--", unit).Output()
	return err == nil && strings.TrimSpace(string(answer)) == "yes"
}

// Root is the top of the unified tree.
func Root() Group {
	return Group{unified: mountpoint}
}
