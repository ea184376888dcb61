//go:build linux

package linux

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const draftSuffix = ".new"

// mountRecord is written before its mount is made, and counts only while the kernel has that mount.
type mountRecord struct {
	// ID is the kernel's number. Only the driver mounts in a running sandbox, so it sees each reuse.
	ID       uint64 `json:"id"`
	Source   string `json:"source"`
	FUSE     bool   `json:"fuse,omitempty"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`

	// at is where the mount is now, since the tenant can rename the folders above it.
	at     string
	parent uint64
}

func (m mountRecord) mount() hostdriver.Mount {
	return hostdriver.Mount{Source: m.Source, FUSE: m.FUSE, Path: m.Path, ReadOnly: m.ReadOnly}
}

func (r *runtime) mountsPath(id hostdriver.ID) string {
	return filepath.Join(r.socketDir(), string(id)+".mounts")
}

// saveMounts does not sync, as no mount outlasts a power cut.
func (i *instance) saveMounts(records []mountRecord) error {
	text, err := json.Marshal(records)
	if err != nil {
		return err
	}
	path := i.runtime.mountsPath(i.id)
	if err := os.WriteFile(path+draftSuffix, text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+draftSuffix, path)
}

var unescapeMountPath = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// liveMounts returns the records whose mounts are there, oldest first.
func (i *instance) liveMounts() ([]mountRecord, error) {
	text, err := os.ReadFile(i.runtime.mountsPath(i.id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var records []mountRecord
	if err := json.Unmarshal(text, &records); err != nil {
		return nil, err
	}
	table, err := os.ReadFile(procPath(i.pid, "mountinfo"))
	// An agent that is ending gives up its namespace before its process id.
	if i.ended() || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EINVAL) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(line, " ", 6)
		if len(fields) < 6 {
			continue
		}
		id, _ := strconv.ParseUint(fields[0], 10, 64)
		if n := slices.IndexFunc(records, func(m mountRecord) bool { return m.ID == id }); n >= 0 {
			records[n].at = unescapeMountPath(fields[4])
			records[n].parent, _ = strconv.ParseUint(fields[1], 10, 64)
		}
	}
	return slices.DeleteFunc(records, func(m mountRecord) bool { return m.at == "" }), nil
}

func (i *instance) Mounts(context.Context) ([]hostdriver.Mount, error) {
	records, err := i.liveMounts()
	var mounts []hostdriver.Mount
	for _, record := range records {
		mounts = append(mounts, record.mount())
	}
	return mounts, err
}
