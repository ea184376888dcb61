package sdk_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var wakeable = v1.SandboxSpec{Lifecycle: v1.Lifecycle{AutoResume: true}}

type description struct {
	SandboxID, State string
	StartedAt, EndAt time.Time
	MemoryMB         int
	Tags             []string
	Metadata         map[string]string
	Limits           v1.Resources
}

func (s sandbox) call(t *testing.T, status int, method, route, body string) reply {
	t.Helper()
	return call(t, status, method+" /sandboxes/"+s.id+route, body)
}

func (s sandbox) describe(t *testing.T) description {
	t.Helper()
	return decode[description](t, s.call(t, http.StatusOK, "GET", "", ""))
}

func (s sandbox) wantState(t *testing.T, want string) {
	t.Helper()
	if got := s.describe(t).State; got != want {
		t.Fatalf("the sandbox is %s, want %s", got, want)
	}
}

// follow starts a command and returns a function that reads its stream's next frame.
func (s sandbox) follow(t *testing.T, script string, with headers) (next func() string) {
	t.Helper()
	request := fmt.Sprintf(`{"process":{"cmd":"/bin/sh","args":["-c",%q]}}`, script)
	frame := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request)))) + request
	response := open(t, "POST /process.Process/Start", strings.NewReader(frame), s.envd(headers{"Content-Type": "application/connect+json"}, with))
	t.Cleanup(func() { _ = response.Body.Close() })
	stream := bufio.NewReader(response.Body)
	return func() string {
		t.Helper()
		header := make([]byte, 5)
		_, err := io.ReadFull(stream, header)
		must(t, err)
		body := make([]byte, binary.BigEndian.Uint32(header[1:]))
		_, err = io.ReadFull(stream, body)
		must(t, err)
		return string(body)
	}
}

func TestManyRequestsToAPausedSandboxMakeOneWrite(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, wakeable)
	daemon.MustShell(t, s.object, "python3 -m http.server 8000 >/dev/null 2>&1 &")
	port := headers{"E2b-Sandbox-Id": s.id, "E2b-Sandbox-Port": "8000"}
	harness.Eventually(t, func() error {
		response := open(t, "GET /", nil, port)
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
			return fmt.Errorf("the port answers %s", response.Status)
		}
		return nil
	})
	for route, with := range map[string]headers{"GET /envs": s.envd(), "GET /": port} {
		s.call(t, http.StatusNoContent, "POST", "/pause", "")
		must(t, daemon.Refresh(t.Context(), s.object))
		before := s.object.Generation
		var requests sync.WaitGroup
		for range 5 {
			requests.Go(func() { send(t, http.StatusOK, route, "", with) })
		}
		requests.Wait()
		must(t, daemon.Refresh(t.Context(), s.object))
		if writes := s.object.Generation - before; writes != 1 {
			t.Errorf("%s made %d writes", route, writes)
		}
	}
}

func TestOnlyAdmittedTrafficWakesAndNeverADeclaredPause(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, wakeable)
	s.call(t, http.StatusNoContent, "POST", "/pause", "")
	send(t, http.StatusUnauthorized, "GET /envs", "", s.envd(headers{"X-Access-Token": "wrong"}))
	send(t, http.StatusUnauthorized, "GET /files?path=a&signature=wrong", "", headers{"E2b-Sandbox-Id": s.id})
	wantMention(t, send(t, http.StatusBadGateway, "GET /health", "", s.envd()).body, "was not found", "paused")
	s.call(t, http.StatusOK, "GET", "/logs", "")
	s.wantState(t, "paused")

	s.call(t, http.StatusCreated, "POST", "/resume", "")
	s.call(t, http.StatusConflict, "POST", "/resume", "")
	daemon.Patch(t, s.object, `{"paused":true}`)
	daemon.AwaitCondition(t, s.object, v1.ConditionReady, v1.ReasonPaused)
	s.call(t, http.StatusConflict, "POST", "/pause", "")
	wantMention(t, send(t, http.StatusBadGateway, "GET /envs", "", s.envd()).body, "was not found")
	s.call(t, http.StatusCreated, "POST", "/connect", "")
	s.call(t, http.StatusOK, "POST", "/connect", "")
	if end := s.describe(t).EndAt; end.Year() != 9999 {
		t.Errorf("a resume gave a sandbox without a timeout the end %v", end)
	}
}

func TestTimeoutsOfAPausedSandboxCountFromItsResume(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{Timeout: &metav1.Duration{Duration: time.Hour}}})
	s.call(t, http.StatusNoContent, "POST", "/pause", "")
	for _, step := range []struct {
		route, body string
		left        time.Duration
	}{
		{"/timeout", `{"timeout":600}`, 10 * time.Minute},
		{"/refreshes", `{"duration":60}`, 10 * time.Minute},
		{"/refreshes", `{"duration":1200}`, 20 * time.Minute},
	} {
		s.call(t, http.StatusNoContent, "POST", step.route, step.body)
		daemon.AwaitCondition(t, s.object, v1.ConditionReady, v1.ReasonPaused)
		if left := s.object.Status.Pause.TimeLeft.Round(time.Second); left != step.left {
			t.Errorf("after %s %s it has %v left, want %v", step.route, step.body, left, step.left)
		}
	}
}

func TestTrafficAtTheMomentOfATimeoutIsServed(t *testing.T) {
	t.Parallel()
	spec := *wakeable.DeepCopy()
	spec.Lifecycle.OnTimeout, spec.Lifecycle.Timeout = v1.TimeoutPause, &metav1.Duration{Duration: time.Hour}
	s := newSandbox(t, spec)
	time.Sleep(300 * time.Millisecond)
	for range 3 {
		s.call(t, http.StatusNoContent, "POST", "/timeout", `{"timeout":0}`)
		send(t, http.StatusOK, "GET /envs", "", s.envd())
		s.call(t, http.StatusNoContent, "POST", "/timeout", `{"timeout":3600}`)
		time.Sleep(300 * time.Millisecond)
	}
}

func TestAStreamHasKeepalivesThroughAPause(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, v1.SandboxSpec{})
	next := s.follow(t, "until test -e /tmp/go; do sleep 0.05; done; exit 7", headers{"Keepalive-Ping-Interval": "1"})
	wantMention(t, next(), `"start"`)
	s.call(t, http.StatusNoContent, "POST", "/pause", "")
	for range 3 {
		wantMention(t, next(), `"keepalive"`)
	}
	s.call(t, http.StatusCreated, "POST", "/connect", "")
	daemon.MustShell(t, s.object, "touch /tmp/go")
	event := next()
	for strings.Contains(event, "keepalive") {
		event = next()
	}
	wantMention(t, event, `"exitCode":7`)
}

func TestAnOpenRequestKeepsASandboxFromIdling(t *testing.T) {
	t.Parallel()
	s := created(t, `"idleTimeout":1,"autoResume":{"enabled":true}`)
	next := s.follow(t, "sleep 3", nil)
	wantMention(t, next(), `"start"`)
	wantMention(t, next(), `"end"`)
	daemon.AwaitCondition(t, s.object, v1.ConditionReady, v1.ReasonPaused)
	if reason := s.object.Status.Pause.Reason; reason != v1.PausedByIdleness {
		t.Errorf("it was paused for the reason %s", reason)
	}
	send(t, http.StatusOK, "GET /envs", "", s.envd())
}
