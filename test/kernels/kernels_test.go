// Package kernels_test runs cells in the built-in templates, through the stock @e2b/code-interpreter.
package kernels_test

import (
	"context"
	"regexp"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) {
	harness.Main(m, harness.Options{Builtins: []string{"python", "code-interpreter-v1"}}, &daemon)
}

func TestEachLanguageGivesResults(t *testing.T) { runSuite(t, daemon, "core") }

func TestPythonHasNumpyAndPandas(t *testing.T) {
	t.Parallel()
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Template: "python"})
	if out := daemon.MustShell(t, sandbox, `python -c 'import numpy, pandas; print(pandas.Series(numpy.arange(5)).sum())'`); out != "10\n" {
		t.Errorf("got %q", out)
	}
}

var nothingAmiss = regexp.MustCompile(`# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0\n# todo 0\n`)

func runSuite(t *testing.T, d *harness.Daemon, suite string) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	result, err := d.Node(ctx, "--test-reporter=tap", "--test-force-exit", harness.Path("test", "kernels", suite+".test.mjs")).Result()
	if err != nil {
		t.Fatal(err)
	}
	if result.ExitCode != 0 || !nothingAmiss.MatchString(result.Stdout) {
		t.Fatal(result)
	}
}
