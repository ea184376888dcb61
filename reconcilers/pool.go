package reconcilers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
)

const (
	refillYield = time.Second
	refillRetry = 2 * time.Second
	// warmReportDelay folds a burst of hand-outs into one write of status.
	warmReportDelay = time.Second
)

// poolKey names the template or snapshot that a pool belongs to.
type poolKey struct {
	types.NamespacedName
	snapshot bool
}

func (k poolKey) String() string {
	if k.snapshot {
		return "snapshot " + k.Name
	}
	return "template " + k.Name
}

// pool is a template's or a snapshot's warm instances. The claim lock guards it.
type pool struct {
	key     poolKey
	origin  origin
	want    int
	ready   []*instance
	filling bool
	// failure is why the last refill failed.
	failure   error
	reportDue bool
}

// TemplateState is what the host has for a Template.
type TemplateState struct {
	// Revision is nil unless sandboxes can start from the template.
	Revision *Revision
	Warm     int32
}

// ReconcileTemplate keeps the template's image built and its pool at the size asked for.
func (h *Host) ReconcileTemplate(template *v1.Template, lookup TemplateLookup) (TemplateState, error) {
	key := poolKey{NamespacedName: types.NamespacedName{Namespace: template.Namespace, Name: template.Name}}
	revision, _, err := h.resolve(template, lookup)
	if err == nil {
		err = h.fits(revision.Size.Memory)
	}
	if err != nil {
		h.dropPool(key)
		return TemplateState{}, err
	}
	warm, err := h.keepPool(key, origin{revision: revision, size: revision.Size}, int(template.Spec.Warm))
	return TemplateState{Revision: &revision, Warm: warm}, classify(err)
}

// keepPool sizes a pool, and returns how many instances it has.
func (h *Host) keepPool(key poolKey, from origin, want int) (int32, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pools[key]
	if p == nil {
		p = &pool{key: key}
		h.pools[key] = p
	}
	p.origin, p.want = from, want
	h.adjust(p)
	if p.failure != nil && len(p.ready) < p.want {
		return int32(len(p.ready)), fmt.Errorf("the warm pool cannot be filled: %w", p.failure)
	}
	return int32(len(p.ready)), nil
}

// DropPool removes a template's warm instances.
func (h *Host) DropPool(key types.NamespacedName) {
	h.dropPool(poolKey{NamespacedName: key})
}

func (h *Host) dropPool(key poolKey) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.pools[key]; p != nil {
		p.want = 0
		h.adjust(p)
		delete(h.pools, key)
	}
}

// take hands out a warm instance of exactly this origin, or nil.
func (h *Host) take(key poolKey, from origin) *instance {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pools[key]
	if p == nil {
		return nil
	}
	i := slices.IndexFunc(p.ready, func(warm *instance) bool { return warm.origin == from && !warm.dead() })
	if i < 0 {
		return nil
	}
	taken := p.ready[i]
	p.ready = slices.Delete(p.ready, i, i+1)
	h.adjust(p)
	h.reportWarm(p)
	return taken
}

// adjust discards what the pool should not hold and starts a refill. It needs the claim lock.
func (h *Host) adjust(p *pool) {
	kept := 0
	p.ready = slices.DeleteFunc(p.ready, func(warm *instance) bool {
		if kept < p.want && warm.origin == p.origin && !warm.dead() {
			kept++
			return false
		}
		h.discard(warm.id)
		h.reportWarm(p)
		return true
	})
	if len(p.ready) < p.want && !p.filling {
		p.filling = true
		h.background(func(ctx context.Context) { h.refill(ctx, p) })
	}
}

func (h *Host) refill(ctx context.Context, p *pool) {
	halfEmpty := func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return len(p.ready) <= p.want/2
	}
	for {
		h.pacer.yield(ctx, refillYield, halfEmpty)
		h.mu.Lock()
		from := p.origin
		p.filling = len(p.ready) < p.want && ctx.Err() == nil
		filling := p.filling
		h.mu.Unlock()
		if !filling {
			return
		}

		warm, err := h.createWarm(ctx, from)
		h.mu.Lock()
		if err == nil || p.failure == nil {
			h.reportWarm(p)
		}
		if p.failure = err; err == nil {
			p.ready = append(p.ready, warm)
			h.adjust(p)
		}
		h.mu.Unlock()
		if err != nil {
			sleep(ctx, refillRetry)
		}
	}
}

func (h *Host) createWarm(ctx context.Context, from origin) (*instance, error) {
	if err := h.room(ctx); err != nil {
		return nil, err
	}
	release, err := h.borrowOrigin(from)
	if err != nil {
		return nil, err
	}
	defer release()
	return h.createInstance(ctx, from, hostdriver.Policy{DenyAll: h.rules.denyByDefault})
}

// reportWarm has its owner's status follow the pool, soon. It needs the claim lock.
func (h *Host) reportWarm(p *pool) {
	if p.reportDue {
		return
	}
	p.reportDue = true
	time.AfterFunc(warmReportDelay, func() {
		h.mu.Lock()
		p.reportDue = false
		h.mu.Unlock()
		if p.key.snapshot {
			h.waker.WakeSnapshot(p.key.NamespacedName)
		} else {
			h.waker.WakeTemplate(p.key.NamespacedName)
		}
	})
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
