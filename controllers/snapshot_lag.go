package controllers

import (
	"strconv"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// lagPatience is for a watch that started again, and never saw a snapshot that came and went.
const lagPatience = 10 * time.Second

// snapshotLag tells whether the cache may lack a Snapshot, since each kind has a watch of its own.
type snapshotLag struct {
	stored func() uint64
	seen   atomic.Uint64
}

// note is a predicate that passes every event. Its calls come one at a time, after the cache has the object.
func (l *snapshotLag) note(snapshot client.Object) bool {
	l.seen.Store(max(l.seen.Load(), versionOf(snapshot)))
	return true
}

// mayHide reports whether a snapshot that was asked for before a sandbox's deletion may still be on its way.
func (l *snapshotLag) mayHide(deleted *v1.Sandbox) bool {
	return l.seen.Load() < min(l.stored(), versionOf(deleted)) && time.Since(deleted.DeletionTimestamp.Time) < lagPatience
}

func versionOf(object client.Object) uint64 {
	version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return version
}
