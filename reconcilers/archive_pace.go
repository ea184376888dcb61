package reconcilers

import (
	"context"
	"io"
	"time"
)

const (
	// While creates never pause, archive work still gets a stint after each wait, and so ends.
	archiveStint, archiveYield = 4 * time.Millisecond, 36 * time.Millisecond
	roomInterval               = 250 * time.Millisecond
)

// places bounds the work of one kind that runs at once.
type places chan struct{}

func (p places) take(ctx context.Context) (release func(), err error) {
	select {
	case p <- struct{}{}:
		return func() { <-p }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// newPace returns what one goroutine's archive work calls between small steps, to yield to creates.
// A low thread priority would not do: the runtime's pauses would wait for that thread, and creates with them.
func (h *Host) newPace(ctx context.Context) func() error {
	var stintEnd time.Time
	return func() error {
		if start := time.Now(); start.After(stintEnd) {
			if h.pacer.yield(ctx, archiveYield, func() bool { return false }); time.Since(start) >= archiveYield {
				stintEnd = time.Now().Add(archiveStint)
			}
		}
		return ctx.Err()
	}
}

// newFillingPace also stops work that would fill the host.
func (h *Host) newFillingPace(ctx context.Context) func() error {
	pace := h.newPace(ctx)
	var checked time.Time
	return func() error {
		if err := pace(); err != nil || time.Since(checked) < roomInterval {
			return err
		}
		checked = time.Now()
		return h.driver.Storage().Room(ctx)
	}
}

// pacedSink discards bytes at that pace.
func pacedSink(pace func() error) io.Writer {
	return writerFunc(func(data []byte) (int, error) { return len(data), pace() })
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }
