package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"coppice.dev/coppice/test/harness"
)

func TestQuickStartRunsWithOnlyTheExportedVariables(t *testing.T) {
	// The tests' own modules stand in for `npm install`.
	folder := t.TempDir()
	must(t, os.Symlink(harness.Path("test", "node_modules"), filepath.Join(folder, "node_modules")))
	for _, name := range []string{"package.json", "quickstart.ts"} {
		text, err := os.ReadFile(harness.Path("examples", "quickstart", name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(folder, name), text, 0o600))
	}
	wantMention(t, daemon.Node(t.Context(), filepath.Join(folder, "quickstart.ts")).Must(t), "says 338350\n")
}
