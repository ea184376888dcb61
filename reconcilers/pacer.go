package reconcilers

import (
	"context"
	"sync/atomic"
	"time"
)

// quietSpell covers the reply to a create and the first command that follows it.
const quietSpell = 25 * time.Millisecond

// pacer makes background work yield to creates.
type pacer struct {
	active atomic.Int32
	// lastEnd is in Unix nanoseconds.
	lastEnd atomic.Int64
}

// request marks a create as under way until the returned function is called.
func (p *pacer) request() (end func()) {
	p.active.Add(1)
	return func() {
		p.lastEnd.Store(time.Now().UnixNano())
		p.active.Add(-1)
	}
}

// yield returns when creates have been quiet for a spell, when the work has become urgent, or after patience.
func (p *pacer) yield(ctx context.Context, patience time.Duration, urgent func() bool) {
	for deadline := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(quietSpell / 5) {
		if p.active.Load() == 0 && (time.Since(time.Unix(0, p.lastEnd.Load())) >= quietSpell || urgent()) {
			return
		}
	}
}
