package sdk_test

import "syscall"

const (
	cork = syscall.TCP_CORK
	// scratchFile is in a sandbox's memory, and so would not outlive its processes.
	scratchFile = "/dev/shm/a"
)
