// Package templates_test builds templates through the gateway: with the stock E2B SDKs and CLI, and on the wire.
package templates_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) { harness.Main(m, harness.Options{}, &daemon) }

func TestSDKsBuild(t *testing.T) { runSuite(t, "builds") }

var nothingAmiss = regexp.MustCompile(`# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0\n# todo 0\n`)

// runSuite runs a node:test file once for each SDK.
func runSuite(t *testing.T, suite string, env ...string) {
	t.Parallel()
	for _, sdk := range []string{"e2b", "e2b-old"} {
		t.Run(sdk, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
			defer cancel()
			cmd := daemon.Node(ctx, "--test-reporter=tap", "--test-force-exit", harness.Path("test", "templates", suite+".test.mjs"))
			cmd.Env = append(append(cmd.Env, env...), "SDK="+sdk)
			result, err := cmd.Result()
			harness.Must(t, err)
			if result.ExitCode != 0 || !nothingAmiss.MatchString(result.Stdout) {
				t.Fatal(result)
			}
		})
	}
}

// job is a build, as Coppice's own routes describe it.
type job struct {
	ID, BuildID, TemplateID, Status, Step, Output, Revision string

	Entries    []entry
	NextOffset int
}

type entry struct{ Level, Step, Message string }

func call(t *testing.T, want int, route, body string, into ...any) string {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	return daemon.MustCall(t, method, path, body, want, into...)
}

// send adds no key. The caller closes the body, or the test's end does.
func send(t *testing.T, want int, method, url string, body io.Reader, header http.Header) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	harness.Must(t, err)
	request.Header = header
	response, err := daemon.HTTP.Do(request)
	harness.Must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != want {
		text, _ := io.ReadAll(response.Body)
		t.Fatalf("%s %s: got %d, want %d: %s", method, url, response.StatusCode, want, text)
	}
	return response
}

// finished waits for a job to end, and returns it with its log.
func finished(t *testing.T, started job) (ended job) {
	t.Helper()
	harness.Eventually(t, func() error {
		if call(t, http.StatusOK, "GET /templates/builds/"+started.ID+"/logs", "", &ended); ended.Status != "ready" && ended.Status != "error" {
			return errors.New("it is still " + ended.Status)
		}
		return nil
	})
	return ended
}

// build runs a job that must succeed.
func build(t *testing.T, request string) (result job) {
	t.Helper()
	call(t, http.StatusAccepted, "POST /templates/build", request, &result)
	if result = finished(t, result); result.Status != "ready" {
		t.Fatalf("the build failed: %+v", result)
	}
	return result
}

func stored(t *testing.T, name string) *v1.Template {
	t.Helper()
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	harness.Must(t, daemon.Reread(t.Context(), template))
	return template
}

func wantOutput(t *testing.T, template, script, want string) {
	t.Helper()
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Template: template})
	if got := strings.TrimSpace(daemon.MustShell(t, sandbox, script)); got != want {
		t.Errorf("in %s, %s printed %q, want %q", template, script, got, want)
	}
	harness.Must(t, daemon.DeleteSandbox(t.Context(), sandbox))
}

func wantMention(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %.2000s", part, text)
		}
	}
}
