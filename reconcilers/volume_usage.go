package reconcilers

import (
	"context"
	"errors"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// usageLag is how long after a write the file system's count of it may still move.
const usageLag = 90 * time.Second

// auditVolumes measures those that may have been written. A pass does not, since the status that it writes brings another.
func (h *Host) auditVolumes(ctx context.Context) {
	h.mu.Lock()
	h.dropDeadHolders()
	for _, held := range h.volumes.held {
		for _, v := range held {
			v.touched = time.Now()
		}
	}
	h.mu.Unlock()
	for _, v := range h.allVolumes() {
		h.mu.Lock()
		record, due := v.record, !v.closed && time.Since(v.touched) < usageLag
		h.mu.Unlock()
		if record != nil && due && h.measure(ctx, v, record.ID) {
			h.waker.WakeVolume(v.key)
		}
	}
}

func (h *Host) measure(ctx context.Context, v *volume, id hostdriver.ID) (changed bool) {
	used, err := h.driver.Volumes().Used(ctx, id)
	if err != nil {
		return errors.Is(err, hostdriver.ErrNotFound)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	changed, v.used = used != v.used, used
	return changed
}
