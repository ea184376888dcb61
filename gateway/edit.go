package gateway

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// specEdit changes the spec in a copy of a sandbox's newest version, or refuses to. It may be called again.
type specEdit func(object *v1.Sandbox) *apiError

// changeSpec edits a sandbox's spec, and returns the first version whose status has observed the edit.
// That status may report a failure: see problemOf.
func (g *Gateway) changeSpec(ctx context.Context, s *sandbox, edit specEdit) (*sandbox, *apiError) {
	s, refusal := g.editSpec(ctx, s, edit)
	if refusal != nil {
		return nil, refusal
	}
	return g.awaitSandbox(ctx, s, g.createWait, "take the change", func(*sandbox) (bool, *apiError) { return true, nil })
}

// editSpec writes nothing if the edit changes nothing. Each write is tied to the version that it was
// decided on, so it can neither undo what somebody else wrote nor revive a stopped sandbox.
func (g *Gateway) editSpec(ctx context.Context, s *sandbox, edit specEdit) (*sandbox, *apiError) {
	ctx, cancel := writeContext(ctx)
	defer cancel()
	s.link.writes.Lock()
	defer s.link.writes.Unlock()
	// A conflict means that another writer got through, so this loop needs no pause. The context bounds it.
	for {
		known := g.current(s)
		if known == nil {
			return nil, sandboxNotFound(s.id)
		}
		object := known.DeepCopy()
		if refusal := edit(object); refusal != nil {
			return nil, refusal
		}
		if equality.Semantic.DeepEqual(object.Spec, known.Spec) {
			return known, nil
		}
		err := g.writeSpec(ctx, known.Sandbox, object)
		written := err == nil
		if apierrors.IsConflict(err) {
			object = &v1.Sandbox{}
			err = g.reader.Get(ctx, client.ObjectKeyFromObject(s.Sandbox), object)
		}
		switch {
		case apierrors.IsNotFound(err), err == nil && object.UID != s.UID:
			g.directory.condemn(s)
			return nil, sandboxNotFound(s.id)
		case err != nil:
			return nil, storeError(err)
		}
		g.directory.learn(object)
		if written {
			return &sandbox{Sandbox: object, id: known.id, token: known.token, link: known.link}, nil
		}
	}
}

// writeSpec fails with a conflict unless before is the stored version.
func (g *Gateway) writeSpec(ctx context.Context, before, object *v1.Sandbox) error {
	// Making and merging a patch is slow for long lists of addresses. A declared sandbox still
	// gets one, since an update would respell its durations and so take them from their manager.
	if network := object.Spec.Network; len(network.AllowOut)+len(network.DenyOut) > 0 && object.Labels[labelCreatedBy] == createdByGateway {
		// Left out, the store keeps them.
		object.ManagedFields = nil
		return g.client.Update(ctx, object)
	}
	return g.client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// awaitSandbox follows the watch until done holds for a version whose status has observed s's spec.
// The goal completes "the sandbox did not".
func (g *Gateway) awaitSandbox(ctx context.Context, s *sandbox, wait time.Duration, goal string, done func(*sandbox) (bool, *apiError)) (*sandbox, *apiError) {
	changed, cancel := g.directory.changes.subscribe(s.id)
	defer cancel()
	patience := time.NewTimer(wait)
	defer patience.Stop()
	for {
		known := g.current(s)
		if known == nil {
			return nil, sandboxNotFound(s.id)
		}
		if known.Status.ObservedGeneration >= s.Generation {
			if finished, refusal := done(known); finished || refusal != nil {
				return known, refusal
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, errClientGone
		case <-patience.C:
			return nil, tooSlow("sandbox", goal, wait, known.Status.Conditions)
		}
	}
}

// problemOf returns what the controller is stalled on or is working at, or nil.
func problemOf(conditions []metav1.Condition) *metav1.Condition {
	if stalled := meta.FindStatusCondition(conditions, v1.ConditionStalled); stalled != nil {
		return stalled
	}
	return meta.FindStatusCondition(conditions, v1.ConditionReconciling)
}

func tooSlow(kind, goal string, wait time.Duration, conditions []metav1.Condition) *apiError {
	lastWord := "the controller has not reported on it"
	if problem := problemOf(conditions); problem != nil {
		lastWord = problem.Reason + ": " + problem.Message
	}
	refusal := refuse(http.StatusServiceUnavailable, "the %s did not %s within %v: %s", kind, goal, wait, lastWord)
	refusal.retry, refusal.retryAfterSeconds = true, createRetryAfterSeconds
	return refusal
}
