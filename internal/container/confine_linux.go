package container

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kept are the capabilities of root inside: enough for package managers and
// sudo, and none that reaches mounts, network set-up or the agent's memory.
var kept = []uintptr{
	unix.CAP_AUDIT_WRITE, unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER,
	unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETFCAP,
	unix.CAP_SETGID, unix.CAP_SETPCAP, unix.CAP_SETUID, unix.CAP_SYS_CHROOT,
}

// BootCapabilities are those that the guest must start with.
func BootCapabilities() []uintptr {
	return append(slices.Clone(kept), unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN)
}

// confine gives up, on every thread, what only the start needed. The filter is
// loaded under CAP_SYS_ADMIN, since no_new_privs would break sudo.
func confine(filter []byte) error {
	if len(filter) == 0 {
		return errors.New("the boot message has no seccomp filter")
	}
	// The kernel named this process after the descriptor that it was started from.
	_ = os.WriteFile("/proc/self/comm", []byte("coppice-guest"), 0)
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("closing the agent to ptrace: %w", err)
	}
	program := unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0])),
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("loading the seccomp filter: %w", errno)
	}

	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	for _, capability := range kept {
		sets[capability/32].Permitted |= 1 << (capability % 32)
		sets[capability/32].Effective |= 1 << (capability % 32)
	}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets[0])), 0); errno != 0 {
		return fmt.Errorf("dropping capabilities: %w", errno)
	}
	return nil
}

// boundCapabilities keeps every program that the calling thread starts, and
// their descendants, from gaining more than kept.
func boundCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(kept, capability) {
			continue
		}
		switch err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); {
		case errors.Is(err, unix.EINVAL):
			// Past the last one that this kernel knows.
			return nil
		case err != nil:
			return fmt.Errorf("bounding capabilities: %w", err)
		}
	}
}
