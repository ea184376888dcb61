package datadir

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Reserve sets disk blocks aside for the first size bytes of a file, without
// changing its length. Writes there then succeed however full the disk gets.
func Reserve(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); err != nil {
		return &os.PathError{Op: fmt.Sprintf("reserving %d MiB for", size>>20), Path: path, Err: err}
	}
	return nil
}
