package diskimage

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// The child's exit statuses. Go's own, for a panic, is 2.
const (
	exitRefused    = 3
	exitUnconfined = 4
)

const (
	nobody = 65534
	// addressSpace includes more than 1 GiB that Go reserves and never touches.
	addressSpace = 3 << 30
	// The child gets leastSeconds of processor time, and another for each bytesPerSecond of the image.
	leastSeconds   = 60
	bytesPerSecond = 8 << 20
)

// Child writes the image on its standard input as tar, and returns its exit status.
func Child() int {
	size, err := confine(os.Stdin)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitUnconfined
	}
	out := bufio.NewWriterSize(os.Stdout, bufferSize)
	image, err := locate(os.Stdin, size)
	if err == nil {
		err = pack(out, image)
	}
	if err == nil {
		err = out.Flush()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitRefused
	}
	return 0
}

// confine is the child's own work, since nobody may be unable to reach the program. It returns the image's size.
func confine(image *os.File) (int64, error) {
	info, err := image.Stat()
	if err != nil {
		return 0, err
	}
	if err := errors.Join(
		setLimit(syscall.RLIMIT_AS, addressSpace), setLimit(syscall.RLIMIT_CPU, leastSeconds+info.Size()/bytesPerSecond),
		setLimit(syscall.RLIMIT_FSIZE, 0), setLimit(syscall.RLIMIT_CORE, 0),
		syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody),
	); err != nil {
		return 0, err
	}
	return info.Size(), restrictCalls()
}
