package reconcilers

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	"k8s.io/apimachinery/pkg/types"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/datadir"
)

// A claim is the durable record that an instance belongs to an object. It is
// written before hand-over and removed after everything else.
type claim struct {
	UID       types.UID     `json:"uid"`
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Instance  hostdriver.ID `json:"instance"`
	Revision  Revision      `json:"revision"`
	StartedAt time.Time     `json:"startedAt"`
	Restarts  int32         `json:"restarts"`
}

func (c claim) key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

// bytesPerClaim allows for half-empty pages.
const bytesPerClaim = 1 << 10

// Both buckets are keyed by instance. A quarantined claim says whose a disk was, and keeps its image.
var liveBucket, quarantineBucket = []byte("claims"), []byte("quarantine")

type claimStore struct {
	db *bolt.DB
}

func openClaims(path string) (*claimStore, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true})
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	// With room set aside, sandboxes can be deleted when the disk is full. Without, all else still works.
	_ = datadir.Reserve(path, hostdriver.MaxSlots*bytesPerClaim)
	return &claimStore{db: db}, nil
}

// initialized is false for a new file, which proves nothing about the disks on the host.
func (s *claimStore) initialized() (found bool) {
	_ = s.db.View(func(tx *bolt.Tx) error {
		found = tx.Bucket(liveBucket) != nil
		return nil
	})
	return found
}

func (s *claimStore) initialize() error {
	return s.db.Update(func(tx *bolt.Tx) error {
		_, first := tx.CreateBucketIfNotExists(liveBucket)
		_, second := tx.CreateBucketIfNotExists(quarantineBucket)
		return errors.Join(first, second)
	})
}

func (s *claimStore) list(bucket []byte) (claims []claim, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(bucket).ForEach(func(_, value []byte) error {
			claims = append(claims, claim{})
			return json.Unmarshal(value, &claims[len(claims)-1])
		})
	})
	return claims, err
}

func (s *claimStore) put(c claim) error {
	return s.db.Update(func(tx *bolt.Tx) error { return putClaim(tx.Bucket(liveBucket), c) })
}

func (s *claimStore) remove(c claim) error {
	return s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(liveBucket).Delete([]byte(c.Instance)) })
}

func (s *claimStore) quarantine(c claim) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		return errors.Join(putClaim(tx.Bucket(quarantineBucket), c), tx.Bucket(liveBucket).Delete([]byte(c.Instance)))
	})
}

func putClaim(bucket *bolt.Bucket, c claim) error {
	value, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(c.Instance), value)
}
