package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

const (
	indexByReference = "gateway.reference"
	defaultTag       = ":default"
)

func (g *Gateway) watchSnapshots(from cache.Cache) error {
	ctx := context.Background()
	if err := from.IndexField(ctx, &v1.Snapshot{}, indexByReference, func(object client.Object) []string {
		return slices.Concat(referencesTo(object.(*v1.Snapshot))...)
	}); err != nil {
		return err
	}
	return g.snapshotChanges.follow(from, &v1.Snapshot{})
}

// referencesTo lists what a client may call a snapshot, in order of precedence: its id, its alias, its object's name.
func referencesTo(snapshot *v1.Snapshot) [][]string {
	prefix := snapshot.Namespace + "/"
	byName := []string{snapshot.Name, prefix + snapshot.Name}
	alias := snapshot.Spec.Alias
	if alias == "" {
		return [][]string{{snapshot.ID()}, nil, append(byName, prefix+snapshot.ID())}
	}
	untagged := strings.TrimSuffix(alias, defaultTag)
	return [][]string{{snapshot.ID()}, {alias, untagged, prefix + untagged}, byName}
}

// meantBy returns the snapshots that a reference fits best, newest first. Several may share an alias.
func meantBy(reference string, candidates []v1.Snapshot) []*v1.Snapshot {
	var byPrecedence [3][]*v1.Snapshot
	for i := range candidates {
		snapshot := &candidates[i]
		precedence := slices.IndexFunc(referencesTo(snapshot), func(names []string) bool { return slices.Contains(names, reference) })
		if precedence >= 0 && snapshot.DeletionTimestamp == nil {
			byPrecedence[precedence] = append(byPrecedence[precedence], snapshot)
		}
	}
	for _, found := range byPrecedence {
		if len(found) > 0 {
			slices.SortFunc(found, func(a, b *v1.Snapshot) int { return newestFirst(positionOfSnapshot(a), positionOfSnapshot(b)) })
			return found
		}
	}
	return nil
}

// positionOfSnapshot puts one that is yet to be taken before all others, so that it takes over no alias.
func positionOfSnapshot(snapshot *v1.Snapshot) position {
	if snapshot.Status.TakenAt == nil {
		return position{0, snapshot.Name}
	}
	return position{snapshot.Status.TakenAt.UnixMicro(), snapshot.Name}
}

// cachedSnapshots shares its results with the cache, so nothing may change them.
func (g *Gateway) cachedSnapshots(ctx context.Context, namespace, reference string) []*v1.Snapshot {
	var list v1.SnapshotList
	if g.client.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{indexByReference: reference}, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return meantBy(reference, list.Items)
}

// findSnapshot returns the caller's snapshot with this id, alias or name. Nothing may change it.
func (g *Gateway) findSnapshot(ctx context.Context, who caller, reference string) (*v1.Snapshot, *apiError) {
	found := g.cachedSnapshots(ctx, who.namespace, reference)
	if len(found) == 0 {
		// It may only just have been applied.
		var list v1.SnapshotList
		if err := g.reader.List(ctx, &list, client.InNamespace(who.namespace)); err != nil {
			return nil, storeError(err)
		}
		if found = meantBy(reference, list.Items); len(found) == 0 {
			return nil, snapshotNotFound(reference)
		}
		// The controller reads the same cache, and would call it missing.
		g.awaitCached(ctx, found[0], func(cached *v1.Snapshot) bool { return cached != nil })
	}
	return found[0], nil
}

func snapshotNotFound(reference string) *apiError {
	return refuse(http.StatusNotFound, "snapshot %.300q was not found, or is being deleted: `coppice get snapshots` lists them", reference)
}

// awaitCached gives the cache a moment to catch up with the store. done gets nil while the cache lacks the snapshot.
func (g *Gateway) awaitCached(ctx context.Context, snapshot *v1.Snapshot, done func(cached *v1.Snapshot) bool) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	key := client.ObjectKeyFromObject(snapshot)
	changed, unsubscribe := g.snapshotChanges.subscribe(key.String())
	defer unsubscribe()
	for ctx.Err() == nil {
		cached := &v1.Snapshot{}
		if g.client.Get(ctx, key, cached) != nil || cached.UID != snapshot.UID {
			cached = nil
		}
		if done(cached) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// awaitSnapshot follows the watch until a stored Snapshot is Ready, or has failed.
func (g *Gateway) awaitSnapshot(ctx context.Context, snapshot *v1.Snapshot, wait time.Duration) (*v1.Snapshot, *apiError) {
	key := client.ObjectKeyFromObject(snapshot)
	changed, cancel := g.snapshotChanges.subscribe(key.String())
	defer cancel()
	patience := time.NewTimer(wait)
	defer patience.Stop()
	for {
		known := &v1.Snapshot{}
		err := g.client.Get(ctx, key, known)
		if err != nil || known.UID != snapshot.UID {
			// Only the store can tell one that is gone from one that the cache has yet to hear of.
			if err = g.reader.Get(ctx, key, known); err == nil && known.UID == snapshot.UID {
				known.Status = v1.SnapshotStatus{}
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, errClientGone
		case apierrors.IsNotFound(err), err == nil && (known.UID != snapshot.UID || known.DeletionTimestamp != nil):
			return nil, refuse(http.StatusConflict, "the snapshot was deleted before it was ready")
		case err != nil:
			return nil, storeError(err)
		case meta.IsStatusConditionTrue(known.Status.Conditions, v1.ConditionReady):
			return known, nil
		}
		if refusal := failureOf(known.Status.Conditions); refusal != nil {
			refusal.ErrorCode = ""
			return nil, refusal
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-patience.C:
			return nil, tooSlow("snapshot", "become ready", wait, known.Status.Conditions)
		}
	}
}
