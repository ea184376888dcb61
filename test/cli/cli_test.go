// Package cli_test drives bin/coppice against the real daemon, as its users do.
package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) { harness.Main(m, harness.Options{}, &daemon) }

// coppice has the variables that `coppice env` exports.
func coppice(t *testing.T, args ...string) *harness.Cmd {
	return daemon.Coppice(t.Context(), args...)
}

// bareCoppice has these variables and no others.
func bareCoppice(t *testing.T, env []string, args ...string) *harness.Cmd {
	cmd := harness.Command(t.Context(), harness.Path("bin", "coppice"), args...)
	cmd.Env = append([]string{}, env...)
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantOutput(t *testing.T, cmd *harness.Cmd, want string) {
	t.Helper()
	if got := cmd.Must(t); got != want {
		t.Errorf("%s printed %q, want %q", cmd, got, want)
	}
}

func wantMention(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// wantFailure checks for status 1 and a message that names the cause once, with no usage text.
func wantFailure(t *testing.T, cmd *harness.Cmd, parts ...string) {
	t.Helper()
	result, err := cmd.Result()
	must(t, err)
	if result.ExitCode != 1 || result.Stdout != "" || strings.Contains(result.Stderr, "Usage:") || strings.Count(result.Stderr, "error: ") > 1 {
		t.Errorf("%s: %s", cmd, result)
	}
	wantMention(t, result.Stderr, parts...)
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func sandboxYAML(name, spec string) string {
	return "apiVersion: coppice.dev/v1\nkind: Sandbox\nmetadata:\n  name: " + name + "\nspec: " + spec + "\n"
}

func TestMistakesGetOneLineThatNamesTheCause(t *testing.T) {
	for line, want := range map[string]string{
		"frobnicate":               `unknown command "frobnicate"`,
		"env --remot":              "unknown flag: --remot",
		"exec demo true":           "then --, then a command",
		"exec demo --":             "then --, then a command",
		"exec demo -e A -- true":   "NAME=VALUE",
		"exec nobody -- true":      `no sandbox "nobody"`,
		"logs":                     "give one sandbox",
		"logs a --api-url host:80": "give a URL",
		"get sandbox nobody":       `"nobody" not found`,
		"get gadgets":              `resource type "gadgets"`,
		"apply":                    "-f and -k",
		"env --remote":             "--public-url",
	} {
		wantFailure(t, coppice(t, strings.Fields(line)...), want)
	}
}

func TestVersionNeedsNoInstallation(t *testing.T) {
	if got := bareCoppice(t, nil, "version").Must(t); len(strings.Fields(got)) != 2 || !strings.HasPrefix(got, "coppice ") {
		t.Errorf("got %q", got)
	}
}
