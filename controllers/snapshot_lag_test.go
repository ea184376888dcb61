package controllers

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
)

func TestADeletionWaitsForEarlierSnapshotsToReachTheCache(t *testing.T) {
	for _, c := range []struct {
		stored uint64
		seen   string
		age    time.Duration
		waits  bool
	}{{0, "", 0, false}, {8, "7", 0, true}, {8, "8", 0, false}, {12, "11", 0, false}, {8, "7", lagPatience, false}} {
		lag := &snapshotLag{stored: func() uint64 { return c.stored }}
		lag.note(&v1.Snapshot{ObjectMeta: metav1.ObjectMeta{ResourceVersion: c.seen}})
		deleted := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "10", DeletionTimestamp: &metav1.Time{Time: time.Now().Add(-c.age)}}}
		if lag.mayHide(deleted) != c.waits {
			t.Errorf("%+v: got the opposite", c)
		}
	}
}
