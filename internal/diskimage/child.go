package diskimage

import (
	"bufio"
	"fmt"
	"os"

	"coppice.dev/coppice/internal/confine"
)

// The child's exit statuses. Go's own, for a panic, is 2.
const (
	exitRefused    = 3
	exitUnconfined = 4
)

const (
	// The child gets leastSeconds of processor time, and another for each bytesPerSecond of the image.
	leastSeconds   = 60
	bytesPerSecond = 8 << 20
)

// Child writes the image on its standard input as tar, and returns its exit status.
func Child() int {
	size, err := confineFor(os.Stdin)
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

// confineFor returns the image's size.
func confineFor(image *os.File) (int64, error) {
	info, err := image.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), confine.Self(leastSeconds + info.Size()/bytesPerSecond)
}
