package gateway

import (
	"time"

	v1 "coppice.dev/coppice/apis/v1"
)

// creation is a create request that waits for its sandbox.
type creation struct {
	// object is what the request writes. Only the request's own goroutine touches it.
	object *v1.Sandbox
	id     string
	digest string
	// latest holds the newest version not yet read, or nil once the object is gone.
	latest chan *sandbox
	// gone is guarded by the directory's lock.
	gone bool
}

// tell never blocks: the directory's lock makes it the only sender.
func (c *creation) tell(s *sandbox) {
	select {
	case <-c.latest:
	default:
	}
	c.latest <- s
}

// begin registers a creation before its object is written, so that no event is missed.
// If the object repeats an idempotency key, it returns the earlier sandbox or a refusal instead.
func (d *directory) begin(object *v1.Sandbox) (*creation, *sandbox, *apiError) {
	c := &creation{object: object, id: object.Name, digest: requestDigestOf(object), latest: make(chan *sandbox, 1)}
	d.mu.Lock()
	defer d.mu.Unlock()
	if key, keyed := idempotencyKeyOf(object); keyed {
		id := d.idempotent[key]
		if running := d.creations[id]; running != nil {
			if running.digest != c.digest {
				return nil, nil, errIdempotencyMismatch
			}
			return nil, nil, errIdempotencyInProgress
		}
		if earlier := d.byID[id]; earlier != nil && earlier.liveAt(time.Now()) {
			if requestDigestOf(earlier.Sandbox) != c.digest {
				return nil, nil, errIdempotencyMismatch
			}
			return nil, earlier, nil
		}
		d.idempotent[key] = c.id
	}
	d.creations[c.id] = c
	return c, nil, nil
}

// end retires a creation. Unless its client was told, the sandbox is dead from here on and its key is free.
func (d *directory) end(c *creation, told bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.creations, c.id)
	if told && !c.gone {
		return
	}
	if key, keyed := idempotencyKeyOf(c.object); keyed {
		delete(d.idempotent, key)
	}
	if c.object.UID != "" && !c.gone {
		d.condemned[c.object.UID] = true
		if known := d.byID[c.id]; known != nil {
			d.put(known.Sandbox)
		}
	}
}
