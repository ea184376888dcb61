//go:build linux

package linux

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/cgroup"
)

// A record says where one run of the daemon puts its instances, since the next
// may start in another cgroup. It is written before any instance starts, and
// describes only things that end with a reboot.
type record struct {
	Cgroup cgroup.Group `json:"cgroup"`
	// Namespaces identifies the daemon's network and PID namespaces.
	Namespaces string `json:"namespaces"`
}

func ownNamespaces() (string, error) {
	network, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return "", err
	}
	processes, err := os.Readlink("/proc/self/ns/pid")
	return network + " " + processes, err
}

func readRecords(path string) ([]record, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var records []record
	err = json.Unmarshal(text, &records)
	return records, err
}

// locate finds an instance's cgroup, which an earlier run may have made.
// On v1, two runs may share some hierarchies' folders and not others.
func (r *runtime) locate(id hostdriver.ID) cgroup.Group {
	best := r.current.Cgroup.Child(string(id))
	for _, past := range r.past {
		if group := past.Cgroup.Child(string(id)); group.Existing() > best.Existing() {
			best = group
		}
	}
	return best
}

func (r *runtime) socketDir() string {
	return filepath.Join(r.config.Dir, "sockets")
}

// isInit reports whether a process is the first of a PID namespace beneath ours.
func isInit(pid int) bool {
	status, _ := os.ReadFile(procPath(pid, "status"))
	for line := range strings.Lines(string(status)) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[0] == "NSpid:" {
			return fields[len(fields)-1] == "1" && pid != os.Getpid()
		}
	}
	return false
}
