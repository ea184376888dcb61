package guest_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/envd"
)

func (a *agent) logs() (lines []string) {
	a.Helper()
	body := a.http("GET", agentapi.LogsPath, nil).body
	equal(a, len(body) <= agentapi.MaxLogsBytes, true)
	var entries []agentapi.LogEntry
	must(a, json.Unmarshal([]byte(body), &entries))
	equal(a, slices.IsSortedFunc(entries, func(x, y agentapi.LogEntry) int { return x.Time.Compare(y.Time) }), true)
	for _, e := range entries {
		lines = append(lines, fmt.Sprintf("%s %s %s%s: %s", e.Level, e.Fields["pid"], e.Fields["user"], e.Fields["stream"], e.Message))
	}
	return lines
}

func TestLogHoldsStartsLinesAndEndsButNoSecrets(t *testing.T) {
	a := startAgent(t)
	equal(t, a.http("GET", agentapi.LogsPath, nil).body, "[]")
	script := `printf on; read; printf 'e\r\n'; read; printf two >&2; exit 1`
	process := bash(script)
	process["envs"] = object{"TOKEN": "secret"}
	s := a.stream("Start", object{"process": process}).begun()
	s.until("on")
	s.send("stdin", "secret\n")
	s.until("e")
	s.send("stdin", "\n")
	s.finish()
	equal(t, strings.Join(a.logs(), "\n"), fmt.Sprintf(
		"info %[1]d user: started: /bin/bash -c %[2]q\ninfo %[1]d stdout: one\ninfo %[1]d stderr: two\nwarn %[1]d : ended: exit status 1", s.pid, script))

	s = a.stream("Start", object{"process": bash("read"), "pty": object{}}).begun()
	s.send("pty", "secret\n")
	s.finish()
	equal(t, strings.Contains(fmt.Sprint(a.logs()), "secret"), false)
}

func TestFloodOfOutputKeepsTheLogBoundedAndItsStarts(t *testing.T) {
	a := startAgent(t)
	for _, flood := range []string{`seq 500000`, `head -c 2M /dev/zero`, `yes '' | head -n 500000`} {
		a.run(flood + `; echo; echo last`)
		lines := a.logs()
		contains(t, lines[0], "started: ")
		contains(t, lines[0], "seq 500000")
		contains(t, lines[len(lines)-2], "stdout: last")
	}
}

// dial asks for a tunnel, and sends early without waiting for the answer.
func (a *agent) dial(port int, early string) (*net.UnixConn, *bufio.Reader, *http.Response) {
	a.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: a.socket})
	must(a, err)
	a.Cleanup(func() { _ = conn.Close() })
	must(a, conn.SetDeadline(time.Now().Add(patience)))
	_, err = fmt.Fprintf(conn, "GET %s?port=%d HTTP/1.1\r\nHost: agent\r\nUpgrade: tcp\r\n\r\n%s", agentapi.DialPath, port, early)
	must(a, err)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	must(a, err)
	return conn, reader, response
}

func TestTunnelCarriesBothWaysAndPassesOnAHalfClose(t *testing.T) {
	a := startAgent(t)
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", address)
		must(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				received, _ := io.ReadAll(conn)
				_, _ = conn.Write(received)
				_ = conn.Close()
			}
		}()
		port, data := listener.Addr().(*net.TCPAddr).Port, string(noise(1<<20))
		conn, reader, response := a.dial(port, "early")
		equal(t, response.StatusCode, 101)
		_, err = io.WriteString(conn, data)
		must(t, errors.Join(err, conn.CloseWrite()))
		echo, err := io.ReadAll(reader)
		must(t, errors.Join(err, listener.Close()))
		equal(t, string(echo), "early"+data)

		_, _, response = a.dial(port, "")
		equal(t, response.StatusCode, 502)
	}
}

func TestOpenRequestsAreLimitedButHealthStillAnswers(t *testing.T) {
	a := startAgent(t)
	s := a.start(`sleep 100`)
	for range 1023 {
		a.stream("Connect", object{"process": s.selector()}).begun()
	}
	equal(t, a.try("List", object{}).Code, "resource_exhausted")
	equal(t, a.read("f").status, 429)
	equal(t, a.http("GET", "/health", nil).status, 204)
	must(t, s.body.Close())
	a.eventually("a place is free", func() bool { return a.try("List", object{}).Code == "" })
}

func TestIdleAgentDoesNotWakeUp(t *testing.T) {
	a := startAgent(t)
	a.start(`sleep 100`)
	a.call("CreateWatcher", object{"path": "~"})
	a.idle(3 * time.Second)
}

func TestSilentConnectionEndsWithTheAgentAndNoSooner(t *testing.T) {
	a := startAgent(t)
	lifeline, err := net.Dial("unix", a.socket)
	must(t, err)
	defer func() { _ = lifeline.Close() }()
	equal(t, a.run(`ls -l /proc/$$/fd | grep -c socket; :`), "0\n")
	must(t, lifeline.SetReadDeadline(time.Now().Add(3*time.Second)))
	_, err = lifeline.Read(make([]byte, 1))
	equal(t, errors.Is(err, os.ErrDeadlineExceeded), true)

	must(t, errors.Join(syscall.Kill(a.pid, syscall.SIGKILL), lifeline.SetReadDeadline(time.Now().Add(patience))))
	_, err = lifeline.Read(make([]byte, 1))
	equal(t, err, io.EOF)
}

func TestRunPassesOnStreamsAndTheExitCode(t *testing.T) {
	a := startAgent(t)
	var stdout, stderr strings.Builder
	input := string(noise(1 << 20))
	code, err := envd.Run(a.ctx, a.client, "http://agent", envd.Command{
		Path: "sh", Args: []string{"-c", `cat; echo $A $USER $PWD >&2; exit 9`}, Env: map[string]string{"A": "a"},
		User: "root", Dir: "/mnt", Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr,
	})
	must(t, err)
	equal(t, fmt.Sprint(code, " ", stderr.String()), "9 a root /mnt\n")
	equal(t, stdout.String(), input)

	code, err = envd.Run(a.ctx, a.client, "http://agent", envd.Command{
		Path: "sh", Args: []string{"-c", `exec <&-; sleep 0.1; kill -TERM $$`}, Stdin: strings.NewReader(input),
	})
	must(t, err)
	equal(t, code, 143)
	_, err = envd.Run(a.ctx, a.client, "http://agent", envd.Command{Path: "no-such-program"})
	contains(t, fmt.Sprint(err), "no-such-program")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestRunKillsItsCommandWhenCancelledOrBroken(t *testing.T) {
	a := startAgent(t)
	ctx, cancel := context.WithCancel(a.ctx)
	defer cancel()
	expect := func(ctx context.Context, cmd envd.Command, want error) {
		cmd.Path, cmd.Args = "sh", []string{"-c", "echo; sleep 100"}
		if _, err := envd.Run(ctx, a.client, "http://agent", cmd); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
		a.eventually("the command dies", func() bool { return len(a.call("List", object{}).Processes) == 0 })
	}
	expect(ctx, envd.Command{Stdout: writerFunc(func(data []byte) (int, error) { cancel(); return len(data), nil })}, context.Canceled)
	expect(a.ctx, envd.Command{Stdout: writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe })}, io.ErrClosedPipe)
	expect(a.ctx, envd.Command{Stdin: iotest.ErrReader(io.ErrNoProgress)}, io.ErrNoProgress)
}
