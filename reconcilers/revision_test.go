package reconcilers

import (
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
)

// Stored sandboxes are pinned by digest, so a new field must leave that of an old revision as it is.
func TestARevisionKeepsItsDigest(t *testing.T) {
	revision := Revision{Image: "sha256:0", Isolation: v1.IsolationContainer, Size: Size{MilliCPU: 1, Memory: 2, Disk: 3, Processes: 4}}
	const want = "sha256:48ef880483c9d937c2ea964b0e30d9784c951bc4852359263138942264c36976"
	if got := revision.Digest(); got != want {
		t.Errorf("got %s", got)
	}
}
