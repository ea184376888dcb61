//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// Usage reads what the group uses now. It reads three files where the library's
// statistics read thirty, which was most of what a host at rest spent.
func (g Group) Usage() (hostdriver.Usage, error) {
	var problems []error
	read := func(controller, file string) string {
		text, err := readSmall(g.Dir(controller) + "/" + file)
		problems = append(problems, err)
		return "\n" + text
	}
	// after finds the number that follows key at the start of a line.
	after := func(text, key string) int64 {
		_, rest, _ := strings.Cut(text, "\n"+key)
		digits, _, _ := strings.Cut(rest, "\n")
		number, err := strconv.ParseInt(digits, 10, 64)
		if err != nil {
			problems = append(problems, fmt.Errorf("reading a cgroup's %q: %w", key, err))
		}
		return number
	}
	var usage hostdriver.Usage
	prefix := "total_"
	if g.Unified() {
		prefix, usage.CPU = "", time.Duration(after(read("cpu", "cpu.stat"), "usage_usec "))*time.Microsecond
	} else {
		usage.CPU = time.Duration(after(read("cpuacct", "cpuacct.usage"), ""))
	}
	stats := read("memory", "memory.stat")
	usage.Cache = after(stats, prefix+"active_file ") + after(stats, prefix+"inactive_file ")
	usage.Memory = max(after(read("memory", g.memoryFile("current", "usage_in_bytes")), "")-usage.Cache, 0)
	return usage, errors.Join(problems...)
}

// readSmall avoids os.File, which would enter each of these files in the poller and take it out again.
func readSmall(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var buffer [8 << 10]byte
	size, err := unix.Read(fd, buffer[:])
	if err != nil {
		return "", &os.PathError{Op: "read", Path: path, Err: err}
	}
	return string(buffer[:size]), nil
}
