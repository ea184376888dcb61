package state

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// startupGate holds a script back until the test creates the file go.
const startupGate = "until [ -e go ]; do sleep 0.05; done; "

func startupScript(script string) []string { return []string{"sh", "-c", script} }

func startupResult(t *testing.T, sandbox *v1.Sandbox) *v1.CommandResult {
	t.Helper()
	shared.Await(t, sandbox, "has its command's result", func() bool { return sandbox.Status.Command != nil })
	return sandbox.Status.Command
}

// startupFailure waits for the message of a probe that has timed out, and has had a whole try.
func startupFailure(t *testing.T, sandbox *v1.Sandbox) (message string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if message = shared.AwaitCondition(t, sandbox, v1.ConditionStalled, v1.ReasonProbeFailed); strings.Contains(message, "first try") {
			return errors.New(message)
		}
		return nil
	})
	return message
}

func startupPause(t *testing.T, sandbox *v1.Sandbox, memory bool) {
	t.Helper()
	shared.Patch(t, sandbox, fmt.Sprintf(`{"paused": true, "pause": {"memory": %t}}`, memory))
	shared.Await(t, sandbox, "is paused", func() bool { return sandbox.Status.Phase == v1.SandboxPaused })
}

func startupResume(t *testing.T, sandbox *v1.Sandbox) {
	t.Helper()
	shared.Patch(t, sandbox, `{"paused": false}`)
	shared.AwaitReady(t, sandbox)
}

func TestCommandReportsItsEndAfterAPauseAsBoundedPrintableText(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{
		Env:     map[string]string{"WORD": "naïve"},
		Command: startupScript(startupGate + `head -c 100000 /dev/urandom; printf '\n\033[31m%s\033[0m\r\n' $WORD >&2; sleep 600 & exit 7`),
	})
	startupPause(t, sandbox, true)
	startupResume(t, sandbox)
	if sandbox.Status.Command != nil {
		t.Fatalf("it has not ended, but status says %+v", sandbox.Status.Command)
	}
	shared.MustShell(t, sandbox, "touch go")
	result := startupResult(t, sandbox)
	if result.ExitCode == nil || *result.ExitCode != 7 || !strings.HasSuffix(result.Output, "\nnaïve\n") ||
		len(result.Output) > 4096 || !utf8.ValidString(result.Output) || strings.ContainsAny(result.Output, "\x00\x1b") {
		t.Errorf("got %+v", result)
	}
}

func TestCommandRunsAgainAfterARestartUnlessItIsOnce(t *testing.T) {
	t.Parallel()
	for policy, want := range map[v1.CommandPolicy]string{v1.CommandEachStart: "2", v1.CommandOnce: "1"} {
		sandbox := shared.NewSandbox(t, v1.SandboxSpec{Command: startupScript("echo >> starts; " + startupGate), CommandPolicy: policy})
		shared.MustShell(t, sandbox, "until [ -s starts ]; do sleep 0.05; done")
		startupPause(t, sandbox, false)
		startupResume(t, sandbox)
		shared.MustShell(t, sandbox, "touch go")
		result := startupResult(t, sandbox)
		if interrupted := result.ExitCode == nil && strings.Contains(result.Error, "interrupted"); interrupted != (policy == v1.CommandOnce) {
			t.Errorf("%s: got %+v", policy, result)
		}
		prints(t, shared, sandbox, "wc -l < starts | tr -d ' '", want)
	}
}

func TestEachKindOfProbeGatesReadyWithoutANetworkAfterAStartAndNotAfterAThaw(t *testing.T) {
	t.Parallel()
	patient := &metav1.Duration{Duration: 5 * time.Minute}
	for kind, probe := range map[string]*v1.Probe{
		"tcp":     {Timeout: patient, TCP: &v1.TCPProbe{Port: 8000}},
		"http":    {Timeout: patient, HTTP: &v1.HTTPProbe{Port: 8000, Path: "/go?full=1"}},
		"command": {Timeout: patient, Command: []string{"test", "-e", "go"}},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{
				Command: startupScript(startupGate + "echo $$ > pid; exec python3 -m http.server 8000"), ReadinessProbe: probe,
				Network: v1.SandboxNetwork{AllowInternetAccess: new(false)},
			}}
			shared.Create(t, sandbox)
			shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonProbePending)
			shared.MustShell(t, sandbox, "touch go")
			shared.AwaitReady(t, sandbox)

			shared.MustShell(t, sandbox, "until [ -s pid ]; do sleep 0.05; done; rm go; kill $(cat pid)")
			startupPause(t, sandbox, true)
			startupResume(t, sandbox)

			startupPause(t, sandbox, false)
			shared.Patch(t, sandbox, `{"paused": false}`)
			shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonProbePending)
		})
	}
}

func TestFailedProbeNamesItsCauseWritesNoMoreAndStillPassesLater(t *testing.T) {
	t.Parallel()
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{
		Command:        startupScript("echo no database; exit 3"),
		ReadinessProbe: &v1.Probe{Command: startupScript("echo >> tries; echo try $$ failed; test -e go"), Timeout: &metav1.Duration{Duration: time.Second}},
	}}
	shared.Create(t, sandbox)
	startupResult(t, sandbox)
	says(t, startupFailure(t, sandbox), "within 1s", "exited with 1", "failed", "exited with 3", "no database")
	version := sandbox.ResourceVersion
	shared.MustShell(t, sandbox, "rm tries; until [ -e tries ]; do sleep 0.05; done; sleep 0.2")
	if harness.Must(t, shared.Reread(t.Context(), sandbox)); sandbox.ResourceVersion != version {
		t.Errorf("another failed try changed the object: %+v", sandbox.Status)
	}
	shared.MustShell(t, sandbox, "touch go")
	shared.AwaitReady(t, sandbox)
}

func TestPausedTimeDoesNotCountAgainstAProbe(t *testing.T) {
	t.Parallel()
	const timeout = 5 * time.Second
	began := time.Now()
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{ReadinessProbe: &v1.Probe{TCP: &v1.TCPProbe{Port: 8000}, Timeout: &metav1.Duration{Duration: timeout}}}}
	shared.Create(t, sandbox)
	shared.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonProbePending)
	startupPause(t, sandbox, true)
	pausedAt := time.Now()
	time.Sleep(timeout)
	paused := time.Since(pausedAt)
	shared.Patch(t, sandbox, `{"paused": false}`)
	shared.Await(t, sandbox, "runs", func() bool {
		return sandbox.Status.Phase == v1.SandboxRunning && sandbox.Status.ObservedGeneration == sandbox.Generation
	})
	// On a machine so slow that the sandbox has had its whole timeout, either answer is right.
	if time.Since(began)-paused < timeout && meta.IsStatusConditionTrue(sandbox.Status.Conditions, v1.ConditionStalled) {
		t.Errorf("got %+v", sandbox.Status.Conditions)
	}
	shared.Patch(t, sandbox, `{"readinessProbe": null}`)
	shared.AwaitReady(t, sandbox)
}

func TestProbeSaysWhatIsWrongWithAServiceHoweverItAnswers(t *testing.T) {
	t.Parallel()
	const server = `
import socket
listener = socket.create_server(("127.0.0.1", 8000))
open("go", "w")
while True:
    client = listener.accept()[0]
    try:
        page = client.recv(4096).split()[1]
        client.sendall({b"/busy": b"HTTP/1.1 503 No\r\n\r\n", b"/other": b"\x1b]0;\xff SSH-2.0\r\n"}.get(page, b"HTTP/1.1 200 OK\r\n"))
        if page == b"/body":
            client.sendall(b"\r\n")
        for _ in range(10000 if page in (b"/headers", b"/body") else 0):
            client.sendall(b"A: " + b"a" * 1000 + b"\r\n")
    except OSError:
        pass
    client.close()
`
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Command: []string{"python3", "-c", server}, ReadinessProbe: &v1.Probe{Command: []string{"test", "-e", "go"}}})
	for probe, want := range map[string]string{
		`"http": {"port": 8001}`:                     "nothing listens on port 8001",
		`"http": {"port": 8000, "path": "/busy"}`:    "status 503",
		`"http": {"port": 8000, "path": "/other"}`:   "plain HTTP",
		`"http": {"port": 8000, "path": "/headers"}`: "64 KiB of headers",
		`"command": ["yes"]`:                         "more than 1 MiB",
		`"command": ["no-such-program"]`:             "not in the command's PATH",
	} {
		shared.Patch(t, sandbox, `{"readinessProbe": null}`)
		shared.Patch(t, sandbox, `{"readinessProbe": {`+probe+`, "timeout": "100ms"}}`)
		says(t, startupFailure(t, sandbox), want)
	}
	shared.Patch(t, sandbox, `{"readinessProbe": {"command": null, "http": {"port": 8000, "path": "/body"}}}`)
	shared.AwaitReady(t, sandbox)
}

// startupRefusal has the store judge a spec as a user typed it.
func startupRefusal(t *testing.T, kind, spec string) string {
	t.Helper()
	object := &unstructured.Unstructured{}
	text, err := yaml.ToJSON(fmt.Appendf(nil, "apiVersion: coppice.dev/v1\nkind: %s\nmetadata: {name: typed, namespace: default}\nspec: %s", kind, spec))
	harness.Must(t, errors.Join(err, object.UnmarshalJSON(text)))
	return fmt.Sprint(shared.Client.Create(t.Context(), object, client.DryRunAll))
}

func TestMistypedCommandsAndProbesAreRefusedWithTheirFix(t *testing.T) {
	t.Parallel()
	for spec, want := range map[string]string{
		`{command: python3 app.py > log}`:                          `["sh", "-c", "python3 app.py > log"]`,
		`{command: ["python3 app.py"]}`:                            "an item of its own",
		`{command: [sleep, 5]}`:                                    "command[1]: Invalid value: 5: must be a string",
		`{command: [""]}`:                                          "must name a program",
		`{command: [echo, ` + strings.Repeat("a", 70000) + `]}`:    "put a long script in a file",
		`{command: ["/opt/my app/run"]}`:                           "<nil>",
		`{commandPolicy: Once}`:                                    "needs a command",
		`{readinessProbe: {}}`:                                     "exactly one of",
		`{readinessProbe: {tcp: {port: 1}, http: {port: 1}}}`:      "exactly one of",
		`{readinessProbe: {tcp: 8000}}`:                            "tcp: {port: 8000}",
		`{readinessProbe: {tcp: {port: "80"}}}`:                    "without quotes",
		`{readinessProbe: {http: {port: 80, path: health}}}`:       "such as /health",
		`{readinessProbe: {http: {port: 80, path: "/a\r\nB: c"}}}`: "such as /health",
		`{readinessProbe: {command: curl localhost}}`:              `["sh", "-c", "curl localhost"]`,
		`{readinessProbe: {tcp: {port: 80}, timeout: 30}}`:         "write 30s",
	} {
		says(t, startupRefusal(t, "Sandbox", spec), want)
	}
	says(t, startupRefusal(t, "Template", `{source: {template: base}, readinessProbe: {tcp: {port: 0}}}`), "from 1 to 65535")
}
