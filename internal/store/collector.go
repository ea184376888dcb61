package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"
)

const (
	// settle folds a burst of deletions into one look at whatever waits for them.
	settle = 20 * time.Millisecond
	// rescanEvery catches what no guard saw: an expired Event, or a write that timed out and landed.
	rescanEvery = 10 * time.Minute
)

// collector deletes objects whose owners are gone and empties deleted namespaces.
// A write to an object with no owners and no dependents gives it no work.
type collector struct {
	objects   metadata.Interface
	kinds     []*kind
	ownership *ownership
	queue     workqueue.TypedRateLimitingInterface[ref]
}

func newCollector(objects metadata.Interface, kinds []*kind) *collector {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[ref](5*time.Millisecond, time.Minute)
	return &collector{objects: objects, kinds: kinds, ownership: newOwnership(), queue: workqueue.NewTypedRateLimitingQueue(retries)}
}

func (c *collector) kindOf(resource schema.GroupResource) *kind {
	for _, kind := range c.kinds {
		if kind.resource.GroupResource() == resource {
			return kind
		}
	}
	return nil
}

// written is told of every create and update.
func (c *collector) written(kind *kind, object metav1.Object) {
	self := refTo(kind, object)
	c.noteOwners(self, object)
	if object.GetDeletionTimestamp() != nil && (kind == namespaceKind ||
		hasFinalizer(object, metav1.FinalizerDeleteDependents) || hasFinalizer(object, metav1.FinalizerOrphanDependents)) {
		c.queue.Add(self)
	}
}

func (c *collector) noteOwners(self ref, object metav1.Object) {
	for _, concerned := range c.ownership.setOwners(self, object.GetOwnerReferences()) {
		c.queue.AddAfter(concerned, settle)
	}
}

// removed is told of every object that leaves the store.
func (c *collector) removed(object ref) {
	dependents, waiting := c.ownership.remove(object)
	for _, dependent := range dependents {
		c.queue.Add(dependent)
	}
	for _, waiter := range waiting {
		c.queue.AddAfter(waiter, settle)
	}
}

// scan picks up the work that is implied by what is stored, as after a crash.
func (c *collector) scan(ctx context.Context) error {
	for _, kind := range c.kinds {
		list, err := c.objects.Resource(kind.resource).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
		if err != nil {
			return fmt.Errorf("list %s: %w", kind.resource.Resource, err)
		}
		for i := range list.Items {
			object := &list.Items[i]
			c.written(kind, object)
			if len(object.OwnerReferences) > 0 {
				c.queue.Add(refTo(kind, object))
			}
		}
	}
	return nil
}

func (c *collector) rescan(ctx context.Context, revision func() int64) {
	ticker := time.NewTicker(rescanEvery)
	defer ticker.Stop()
	for scanned := revision(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := revision(); now != scanned && c.scan(ctx) == nil {
			scanned = now
		}
	}
}

// run has one worker, so that an owner and its dependents are never judged at the same time.
func (c *collector) run(ctx context.Context) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	for {
		object, closed := c.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		if err := c.collect(ctx, object); err == nil {
			c.queue.Forget(object)
		} else {
			if ctx.Err() == nil && !apierrors.IsConflict(err) {
				logger().Error("could not collect garbage", "kind", object.kind.name, "namespace", object.namespace, "name", object.name, "err", err)
			}
			c.queue.AddRateLimited(object)
		}
		c.queue.Done(object)
	}
}

func hasFinalizer(object metav1.Object, name string) bool {
	return slices.Contains(object.GetFinalizers(), name)
}
