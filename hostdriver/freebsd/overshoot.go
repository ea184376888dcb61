package freebsd

import (
	"context"
	"log/slog"
	"maps"
	"time"
)

const (
	overshootInterval = 2 * time.Second
	// overshootLooks gives rctl the time to kill the commands that grew, and to count again.
	overshootLooks = 3
)

// overshootOf is the memory at which a jail is paged out, and if that does not help, ended.
func overshootOf(limit int64) int64 {
	return limit + limit/4
}

// endOvershoots removes each jail that stays far over its memory limit, as when root inside has left its
// login class. A sigkill rule for the whole jail would also hit the agent after any command's quick allocation.
func (r *runtime) endOvershoots(ctx context.Context) {
	looks := map[*instance]int{}
	ticker := time.NewTicker(overshootInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		r.mu.Lock()
		running := maps.Clone(r.handles)
		r.mu.Unlock()
		before := looks
		looks = map[*instance]int{}
		for id, i := range running {
			usage, err := i.Usage(ctx)
			if limit := i.memoryLimit.Load(); err != nil || limit == 0 || usage.Memory <= overshootOf(limit) {
				continue
			}
			if looks[i] = before[i] + 1; looks[i] >= overshootLooks {
				slog.Warn("a jail stayed far over its memory limit, and is being ended", "instance", id, "bytes", usage.Memory, "error", r.removeJail(ctx, id))
			}
		}
	}
}
