package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

const transferBufferBytes = 128 << 10

var transferBuffers = sync.Pool{New: func() any { return new([transferBufferBytes]byte) }}

// A mover does all that a transfer does with content. It is given open files, and never opens a path.
type mover interface {
	// send answers a download. It fails only before it has replied.
	send(w http.ResponseWriter, r *http.Request, file *os.File, facts fileFacts) error
	// receive unpacks an upload's body into files.
	receive(body io.Reader, format uploadFormat, files uploadTarget) error
}

// directMover works in the calling process.
type directMover struct{}

// openRegular opens a regular file, and refuses whatever else is at path without blocking on it.
func openRegular(path string, flags int) (*os.File, fs.FileInfo, error) {
	// Merely opening a FIFO or a device has effects, so look first.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, nil, notRegular(path, info)
	}
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o644)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notRegular(path, info)
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// readSmall reads a regular file of at most limit bytes.
func readSmall(path string, limit int64) ([]byte, error) {
	file, info, err := openRegular(path, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info.Size() > limit {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, limit)
	}
	// Kernel files that would block claim a size of zero, so they are never read.
	content := make([]byte, info.Size())
	n, err := io.ReadFull(file, content)
	return content[:n], err
}

func notRegular(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return invalid("path '%s' is a directory", path)
	}
	return invalid("path '%s' is not a regular file but a FIFO, a socket or a device", path)
}

func requireDir(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return lookupFailure(err)
	}
	if !info.IsDir() {
		return invalid("path '%s' is not a directory", path)
	}
	return nil
}

func openDir(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
}

// makeDirs is os.MkdirAll that gives each new directory to owner.
func makeDirs(path string, owner account) error {
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrNotExist) && path != "/" {
		if err := makeDirs(filepath.Dir(path), owner); err != nil {
			return err
		}
		err = os.Mkdir(path, 0o755)
	}
	if err == nil {
		return os.Lchown(path, int(owner.uid), int(owner.gid))
	}
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		return nil
	}
	if errors.Is(err, fs.ErrExist) {
		return invalid("path '%s' exists and is not a directory", path)
	}
	return err
}

// fill reads until buffer is full. Unlike io.ReadFull, it tells a source's end
// (io.EOF) from a source that was cut short (io.ErrUnexpectedEOF).
func fill(buffer []byte, source io.Reader) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		more, err = source.Read(buffer[n:])
		n += more
	}
	return n, err
}
