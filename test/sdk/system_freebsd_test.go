package sdk_test

import "syscall"

const (
	cork = syscall.TCP_NOPUSH
	// scratchFile is on the disk, since a jail has no /dev/shm.
	scratchFile = "/tmp/a"
)
