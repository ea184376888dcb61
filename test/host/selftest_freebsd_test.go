package host

import (
	"path/filepath"
	"testing"

	"coppice.dev/coppice/test/harness"
)

func TestTheDriverPassesTheConformanceSuite(t *testing.T) {
	d := harness.New(t, harness.Options{})
	d.Coppice(t.Context(), "doctor", "--self-test", "--data-dir", d.Dir).Must(t)
	if left, _ := filepath.Glob(filepath.Join(d.Dir, "host", "self-test-*")); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}
