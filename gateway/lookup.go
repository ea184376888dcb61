package gateway

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

const (
	indexByID = "gateway.id"

	catchUpWait = time.Second
	catchUpStep = 2 * time.Millisecond
)

func idsOf(object client.Object) []string { return []string{idOf(object.(*v1.Sandbox))} }

// find returns the live sandbox with this id, or nil. The directory trails the store,
// where a client may have just seen the sandbox Ready, so a miss is checked.
func (g *Gateway) find(ctx context.Context, id string) *sandbox {
	if s := g.directory.find(id); s != nil {
		return s
	}
	// The controller takes an object from the cache before it publishes the id, so a made-up id costs the store nothing.
	g.catchUp(ctx, func(*v1.Sandbox) bool { return true }, client.MatchingFields{indexByID: id})
	return g.directory.find(id)
}

// live is the directory's list, with the declared sandboxes that have only just started.
func (g *Gateway) live(ctx context.Context, namespace string) []*sandbox {
	g.catchUp(ctx, func(object *v1.Sandbox) bool {
		return object.Labels[labelCreatedBy] != createdByGateway && (object.Status.StartedAt == nil || isRunning(object))
	}, client.InNamespace(namespace))
	return g.directory.live()
}

// catchUp asks the store about the chosen cached sandboxes that the directory does not hold to be live.
func (g *Gateway) catchUp(ctx context.Context, chosen func(*v1.Sandbox) bool, within client.ListOption) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	var cached v1.SandboxList
	if g.client.List(ctx, &cached, within, client.UnsafeDisableDeepCopy) != nil {
		return
	}
	for i := range cached.Items {
		object := &cached.Items[i]
		if object.DeletionTimestamp != nil || !chosen(object) || g.directory.find(idOf(object)) != nil {
			continue
		}
		stored := &v1.Sandbox{}
		if g.reader.Get(ctx, client.ObjectKeyFromObject(object), stored) != nil || !isRunning(stored) {
			continue
		}
		// Only the informer may introduce a sandbox, and it is about to.
		_ = wait.PollUntilContextCancel(ctx, catchUpStep, true, func(context.Context) (bool, error) { return g.directory.learn(stored), nil })
	}
}
