package jail

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Capsicum confines the agent's file worker. A descriptor keeps its limits when it is passed on.
type Capsicum struct{}

// Program is the guest, where no tenant can replace it.
func (Capsicum) Program() string { return GuestDir + "/" + GuestName }

// LimitToReading leaves a file readable at any offset.
func (Capsicum) LimitToReading(fd int) error { return limit(fd, unix.CAP_READ, unix.CAP_SEEK) }

// LimitToWriting leaves a file writable at its current offset.
func (Capsicum) LimitToWriting(fd int) error { return limit(fd, unix.CAP_WRITE) }

// LimitToMessages leaves a socket what Go's poller needs: kevent, and fcntl to see that it does not block.
func (Capsicum) LimitToMessages(fd int) error {
	return limit(fd, unix.CAP_READ, unix.CAP_WRITE, unix.CAP_EVENT, unix.CAP_FCNTL)
}

// Enter puts this process in capability mode for good.
func (c Capsicum) Enter() error {
	return errors.Join(native{}.hide(), c.LimitToWriting(unix.Stdout), c.LimitToWriting(unix.Stderr), unix.CapEnter())
}

func limit(fd int, allowed ...uint64) error {
	rights, err := unix.CapRightsInit(allowed)
	if err != nil {
		return err
	}
	return unix.CapRightsLimit(uintptr(fd), rights)
}
