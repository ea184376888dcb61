package freebsd

import (
	"context"
	"log/slog"
)

// overshootLooks gives rctl the time to kill the commands that grew, and to count again.
const overshootLooks = 3

// overshootOf is the memory at which a jail is paged out, and if that does not help, ended.
func overshootOf(limit int64) int64 {
	return limit + limit/4
}

// endOvershoots removes each jail that stays far over its memory limit, as when root inside has left its
// login class. A sigkill rule for the whole jail would also hit the agent after any command's quick allocation.
// It takes and returns how many times in a row each has been seen so.
func (r *runtime) endOvershoots(ctx context.Context, running []*instance, before map[*instance]int) map[*instance]int {
	looks := map[*instance]int{}
	for _, i := range running {
		usage, err := i.Usage(ctx)
		if limit := i.memoryLimit.Load(); err != nil || limit == 0 || usage.Memory <= overshootOf(limit) {
			continue
		}
		if looks[i] = before[i] + 1; looks[i] >= overshootLooks {
			slog.Warn("a jail stayed far over its memory limit, and is being ended", "instance", i.id, "bytes", usage.Memory, "error", r.removeJail(ctx, i.id))
		}
	}
	return looks
}
