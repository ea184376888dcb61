package reconcilers

import (
	"errors"
	"fmt"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
)

const fullHostRetry = 2 * time.Second

// Failure is an expected reason why the host does not match a spec. Any other
// error from a reconciler is a fault, to be retried with backoff.
type Failure struct {
	Reason string
	// Message says what to do next. It must not vary while nothing changes, or status would be rewritten.
	Message string
	// Stalled means that waiting will not help.
	Stalled bool
	// RetryAfter is zero when the host will wake the object itself.
	RetryAfter time.Duration
}

func (f *Failure) Error() string {
	return f.Message
}

func stalled(reason, format string, args ...any) *Failure {
	return &Failure{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true}
}

// classify turns a driver's refusals into Failures.
func classify(err error) error {
	switch {
	case errors.Is(err, hostdriver.ErrFull):
		return &Failure{Reason: v1.ReasonHostFull, Message: err.Error(), RetryAfter: fullHostRetry}
	case errors.Is(err, hostdriver.ErrUnsupported):
		return stalled(v1.ReasonUnsupported, "%v", err)
	}
	return err
}
