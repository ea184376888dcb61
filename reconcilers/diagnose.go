package reconcilers

import (
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
)

// ClaimedSandboxes reads the claims of a daemon that has stopped, and changes nothing.
// Each sandbox has only its name, id and instance.
func ClaimedSandboxes(claimsPath string) ([]v1.Sandbox, error) {
	db, err := bolt.Open(claimsPath, 0o600, &bolt.Options{ReadOnly: true, Timeout: 100 * time.Millisecond})
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", claimsPath, err)
	}
	defer func() { _ = db.Close() }()
	store := claimsIn(db)
	if !store.initialized() {
		return nil, nil
	}
	claims, err := store.list()
	sandboxes := make([]v1.Sandbox, len(claims))
	for i, c := range claims {
		sandboxes[i].ObjectMeta = metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name, UID: c.UID}
		sandboxes[i].Status = v1.SandboxStatus{Instance: string(c.Instance), SandboxID: c.sandboxID()}
	}
	return sandboxes, err
}
