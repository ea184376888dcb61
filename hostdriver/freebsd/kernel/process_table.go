package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// From sys/sys/sysctl.h and sys/sys/proc.h.
const (
	ctlKern, kernProc        = 1, 14
	kernProcAll, kernProcPID = 0, 1

	stateStopped, stateZombie = 4, 5
)

// The size of struct kinfo_proc in sys/sys/user.h, and its fields' offsets. They are the same on amd64 and arm64.
const (
	entryBytes = 1088

	pidAt, parentAt, runtimeAt, stateAt, jailAt = 72, 76, 328, 388, 592
)

// Process is a living process.
type Process struct {
	PID, Parent, JID int
	// Stopped is whether all its threads are.
	Stopped bool
	// Ran grows whenever one of its threads runs.
	Ran uint64
}

// ProcessesByJail returns every process, by its jail's id and then its own.
func ProcessesByJail(host Kernel) (map[int]map[int]Process, error) {
	name := []int32{ctlKern, kernProc, kernProcAll}
	size, err := host.SysctlByNumber(name, nil)
	var table []byte
	// The kernel's estimate allows for only five more processes.
	for room := size + size/4 + entryBytes; err == nil && table == nil; room *= 2 {
		buffer := make([]byte, room)
		if size, err = host.SysctlByNumber(name, buffer); err == nil {
			table = buffer[:size]
		} else if errors.Is(err, ENOMEM) {
			err = nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	jails := map[int]map[int]Process{}
	for entry := range slices.Chunk(table, entryBytes) {
		thread, err := parseEntry(entry)
		if err != nil {
			return nil, err
		}
		if entry[stateAt] == stateZombie {
			continue
		}
		if jails[thread.JID] == nil {
			jails[thread.JID] = map[int]Process{}
		}
		if others, seen := jails[thread.JID][thread.PID]; seen {
			thread.Stopped, thread.Ran = thread.Stopped && others.Stopped, thread.Ran+others.Ran
		}
		jails[thread.JID][thread.PID] = thread
	}
	return jails, nil
}

func parseEntry(entry []byte) (Process, error) {
	number := func(at int) int { return int(int32(binary.NativeEndian.Uint32(entry[at:]))) }
	if len(entry) != entryBytes || number(0) != entryBytes {
		return Process{}, errors.New("this kernel's struct kinfo_proc is not that of FreeBSD 15")
	}
	return Process{
		PID: number(pidAt), Parent: number(parentAt), JID: number(jailAt),
		Stopped: entry[stateAt] == stateStopped, Ran: binary.NativeEndian.Uint64(entry[runtimeAt:]),
	}, nil
}

// Send signals the process, unless it has ended. It looks again first, since the
// list may be old enough for the pid to have gone to a process outside the jail.
func (p Process) Send(host Kernel, signal Signal) error {
	entry := make([]byte, entryBytes)
	_, err := host.SysctlByNumber([]int32{ctlKern, kernProc, kernProcPID, int32(p.PID)}, entry)
	var now Process
	if err == nil {
		now, err = parseEntry(entry)
	}
	if err == nil && now.JID == p.JID {
		err = host.Kill(p.PID, signal)
	}
	if err != nil && !errors.Is(err, ESRCH) {
		return fmt.Errorf("signalling process %d: %w", p.PID, err)
	}
	return nil
}
