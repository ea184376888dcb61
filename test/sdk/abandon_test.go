package sdk_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// wantDeleted calls create, which must make a sandbox with this metadata, and waits for that sandbox to go.
func wantDeleted(t *testing.T, create func(metadata string)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	events, err := daemon.Client.Watch(ctx, &v1.SandboxList{})
	must(t, err)
	defer events.Stop()
	create(fmt.Sprintf(`{"test":%q}`, t.Name()))
	for event := range events.ResultChan() {
		if event.Type == watch.Deleted && event.Object.(*v1.Sandbox).Spec.Metadata["test"] == t.Name() {
			return
		}
	}
	t.Fatal("the sandbox was not deleted")
}

// begin writes the start of a request that promises a body of this length.
func begin(t *testing.T, conn net.Conn, route string, with headers, length int, start string) {
	t.Helper()
	head := fmt.Sprintf("%s HTTP/1.1\r\nHost: gateway\r\nContent-Length: %d\r\n", route, length)
	for name, value := range with {
		head += name + ": " + value + "\r\n"
	}
	_, err := io.WriteString(conn, head+"\r\n"+start)
	must(t, err)
}

func dialGateway(t *testing.T) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", daemon.Listen)
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func TestASandboxWhoseClientLeftIsDeleted(t *testing.T) {
	wantDeleted(t, func(metadata string) {
		conn := dialGateway(t)
		// Corked, the request and its end arrive together, so the reply cannot win the race.
		raw, err := conn.SyscallConn()
		must(t, err)
		must(t, raw.Control(func(fd uintptr) { must(t, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, cork, 1)) }))
		body := `{"templateID":"base","metadata":` + metadata + "}"
		begin(t, conn, "POST /v2/sandboxes", headers{"X-API-Key": daemon.APIKey}, len(body), body)
		must(t, conn.Close())
	})
}

func TestASandboxThatCannotStartIsExplainedAndDeleted(t *testing.T) {
	daemon.Kubectl(t.Context(), "apply", "-f", "-").Input(
		`{"apiVersion":"coppice.dev/v1","kind":"Template","metadata":{"name":"orphan"},"spec":{"source":{"template":"lost-parent"}}}`).Must(t)
	wantDeleted(t, func(metadata string) {
		wantMention(t, call(t, http.StatusNotFound, "POST /v2/sandboxes", `{"templateID":"orphan","metadata":`+metadata+"}").body, "lost-parent")
	})
}

func TestAnUploadThatBreaksOffLeavesNoFile(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	conn := beginUpload(t, s)
	must(t, conn.Close())
	awaitShell(t, s, "test ! -e half")
}

func TestAKillAnswersAnUploadThatIsStillOpen(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	conn := beginUpload(t, s)
	call(t, http.StatusNoContent, "DELETE /sandboxes/"+s.id, "")
	wantMention(t, readReply(t, conn), "502", "was not found")
}

func TestASenderThatReadsOnlyAfterWritingHearsTheRefusal(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	body := strings.Repeat("x", 32<<20)
	for route, want := range map[string]struct {
		with   headers
		status string
	}{
		"POST /v2/sandboxes":    {headers{"X-API-Key": daemon.APIKey}, "413"},
		"POST /files?path=a":    {s.envd(headers{"X-Access-Token": "wrong"}), "401"},
		"POST /files?path=/etc": {s.envd(headers{"Content-Type": "application/octet-stream"}), "400"},
	} {
		conn := dialGateway(t)
		begin(t, conn, route, want.with, len(body), body)
		wantMention(t, readReply(t, conn), want.status)
	}
}

func readReply(t *testing.T, conn net.Conn) string {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.Status + " " + string(body)
}

// beginUpload returns once half of the file "half" is on its way to the disk.
func beginUpload(t *testing.T, s sandbox) net.Conn {
	conn := dialGateway(t)
	begin(t, conn, "POST /files?path=half", s.envd(headers{"Content-Type": "application/octet-stream"}), 2<<20, strings.Repeat("x", 1<<20))
	awaitShell(t, s, "test -s half")
	return conn
}

func awaitShell(t *testing.T, s sandbox, script string) {
	t.Helper()
	harness.Eventually(t, func() error {
		result, err := daemon.Shell(t.Context(), s.object, script)
		if err == nil && result.ExitCode != 0 {
			err = fmt.Errorf("%s: %s", script, result)
		}
		return err
	})
}
