// Package console is the socket over which a driver boots a guest. It is not offered to other programs.
package console

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// MaxBytes bounds what is read from a guest.
	MaxBytes     = 2048
	bootPatience = time.Minute
)

// Pair returns the host's and the guest's end of the guest's standard streams.
func Pair() (*os.File, int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	// This cannot fail on a descriptor that was just made.
	_ = unix.SetNonblock(ends[0], true)
	return os.NewFile(uintptr(ends[0]), "guest console"), ends[1], nil
}

// Boot lets the guest go on, and waits for the line that says it is confined.
func Boot(ctx context.Context, console *os.File, message any, ready string) error {
	_ = console.SetDeadline(time.Now().Add(bootPatience))
	defer context.AfterFunc(ctx, func() { _ = console.SetDeadline(time.Now()) })()
	// A guest that has died cannot be written to, and the read tells why.
	_ = json.NewEncoder(console).Encode(message)
	reply, err := bufio.NewReader(io.LimitReader(console, MaxBytes)).ReadString('\n')
	switch reply {
	case ready:
		return nil
	case "":
		return fmt.Errorf("the guest did not start: %w", err)
	}
	return fmt.Errorf("the guest did not start: %q", reply)
}
