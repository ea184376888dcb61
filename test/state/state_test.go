package state

import (
	"flag"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// shared serves the tests that neither stop a daemon nor count what it has.
var shared *harness.Daemon

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "6")
	harness.Main(m, harness.Options{}, &shared)
}

func prints(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(d.MustShell(t, sandbox, script)); got != want {
		t.Errorf("%s\ngot %q, want %q", script, got, want)
	}
}

func says(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q does not say %q", text, part)
		}
	}
}
