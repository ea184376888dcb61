package guest

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A polledReader reads a non-blocking descriptor that Go's poller cannot take. The poller
// asks kqueue about writing too, which FreeBSD's inotify refuses. A waiting Read holds a thread.
type polledReader struct {
	fd int
	// Closing interrupt makes interrupted ready.
	interrupt, interrupted int

	reading sync.Mutex
	closed  bool
}

// newPolledReader owns fd, even if it fails.
func newPolledReader(fd int) (*polledReader, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &polledReader{fd: fd, interrupted: ends[0], interrupt: ends[1]}, nil
}

func (p *polledReader) Read(buffer []byte) (int, error) {
	p.reading.Lock()
	defer p.reading.Unlock()
	for !p.closed {
		if n, err := unix.Read(p.fd, buffer); err != unix.EAGAIN && err != unix.EINTR {
			return max(n, 0), err
		}
		waits := []unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}, {Fd: int32(p.interrupted), Events: unix.POLLIN}}
		if _, err := unix.Poll(waits, -1); err != nil && err != unix.EINTR {
			return 0, err
		}
		p.closed = waits[1].Revents != 0
	}
	return 0, os.ErrClosed
}

// Close may be called once.
func (p *polledReader) Close() error {
	_ = unix.Close(p.interrupt)
	p.reading.Lock()
	defer p.reading.Unlock()
	p.closed = true
	_ = unix.Close(p.interrupted)
	return unix.Close(p.fd)
}
