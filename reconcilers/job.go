package reconcilers

import "context"

// job is slow work that a pass starts, and that a later pass collects.
type job struct {
	cancel context.CancelFunc
	done   chan struct{}
	// err is set once done is closed.
	err error
}

// startJob runs work in the background, and then calls wake.
func (h *Host) startJob(work func(ctx context.Context) error, wake func()) *job {
	ctx, cancel := context.WithCancel(h.lifetime)
	j := &job{cancel: cancel, done: make(chan struct{})}
	h.background(func(context.Context) {
		defer cancel()
		j.err = work(ctx)
		close(j.done)
		wake()
	})
	return j
}

// running is false for a nil job.
func (j *job) running() bool {
	if j == nil {
		return false
	}
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}
