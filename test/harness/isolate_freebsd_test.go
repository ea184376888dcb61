package harness

import (
	"strings"
	"testing"
)

func TestDaemonsListenOnlyOnLoopback(t *testing.T) {
	if _, err := Start(t.Context(), Options{Listen: "0.0.0.0:3000", NoImages: true}); err == nil || !strings.Contains(err.Error(), "only on loopback") {
		t.Errorf("got %v", err)
	}
}
