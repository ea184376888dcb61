package guest_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// These tests write the JSON by hand, so they check the protocol and not our own stubs.

type object = map[string]any

type reply struct {
	status int
	header http.Header
	body   string
}

// open sends a request. Headers are names and values in turn.
func (a *agent) open(method, target string, body io.Reader, headers ...string) *http.Response {
	a.Helper()
	request, err := http.NewRequestWithContext(a.ctx, method, "http://agent"+target, body)
	must(a, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := a.client.Do(request)
	must(a, err)
	a.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (a *agent) http(method, target string, body io.Reader, headers ...string) reply {
	a.Helper()
	response := a.open(method, target, body, headers...)
	content, err := io.ReadAll(response.Body)
	must(a, err)
	return reply{response.StatusCode, response.Header, string(content)}
}

func as(user string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"))}
}

func encode(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

func frame(message any) []byte {
	body := encode(message)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
}

type rpcError struct{ Code, Message string }

// message has the fields of every reply and event that the tests read.
type message struct {
	rpcError
	Error rpcError
	Event struct {
		Start     *struct{ Pid int }
		Data      struct{ Stdout, Stderr, Pty []byte }
		End       *end
		Keepalive *struct{}
	}
	Processes []struct {
		Pid    int
		Tag    string
		Config object
	}
	Entry            entry
	Entries          []entry
	Start, Keepalive *struct{}
	Filesystem       fileEvent
	Events           []fileEvent
	WatcherID        string
}

type end struct {
	ExitCode      int
	Exited        bool
	Status, Error string
}

type entry struct {
	Name, Type, Path, Size, Permissions, Owner, Group, ModifiedTime, SymlinkTarget string

	Mode      int
	IsSymlink bool
	Metadata  map[string]string
}

type fileEvent struct {
	Name, Type string
	Entry      *entry
}

func (e fileEvent) String() string { return strings.TrimPrefix(e.Type, "EVENT_TYPE_") + " " + e.Name }

func route(method string) string {
	switch method {
	case "Start", "Connect", "List", "Update", "SendInput", "StreamInput", "SendSignal", "CloseStdin":
		return "/process.Process/" + method
	}
	return "/filesystem.Filesystem/" + method
}

// try makes a unary call, which may fail.
func (a *agent) try(method string, request any, headers ...string) (m message) {
	a.Helper()
	headers = append(headers, "Content-Type", "application/json", "Connect-Protocol-Version", "1")
	r := a.http("POST", route(method), bytes.NewReader(encode(request)), headers...)
	must(a, json.Unmarshal([]byte(r.body), &m))
	equal(a, r.status == http.StatusOK, m.Code == "")
	return m
}

func (a *agent) call(method string, request any, headers ...string) message {
	a.Helper()
	m := a.try(method, request, headers...)
	equal(a, m.rpcError, rpcError{})
	return m
}

type stream struct {
	*agent
	body io.ReadCloser
	pid  int
}

func (a *agent) stream(method string, request any, headers ...string) *stream {
	a.Helper()
	return a.streamFrom(method, bytes.NewReader(frame(request)), headers...)
}

func (a *agent) streamFrom(method string, body io.Reader, headers ...string) *stream {
	a.Helper()
	headers = append(headers, "Content-Type", "application/connect+json", "Connect-Protocol-Version", "1")
	response := a.open("POST", route(method), body, headers...)
	equal(a, response.StatusCode, http.StatusOK)
	return &stream{agent: a, body: response.Body}
}

func (s *stream) next() (m message, last bool) {
	s.Helper()
	var prefix [5]byte
	_, err := io.ReadFull(s.body, prefix[:])
	must(s, err)
	body := make([]byte, binary.BigEndian.Uint32(prefix[1:]))
	_, err = io.ReadFull(s.body, body)
	must(s, err)
	must(s, json.Unmarshal(body, &m))
	if last = prefix[0] == 2; last {
		_, _ = io.Copy(io.Discard, s.body)
	}
	return m, last
}

// begun reads the start event, which must come first.
func (s *stream) begun() *stream {
	s.Helper()
	m, _ := s.next()
	if m.Event.Start != nil {
		s.pid = m.Event.Start.Pid
	} else if m.Start == nil {
		s.Fatalf("the first event is not start: %+v", m.Error)
	}
	return s
}

func (s *stream) selector() object { return object{"pid": s.pid} }

// until returns output up to the event that completes marker.
func (s *stream) until(marker string) (output string) {
	s.Helper()
	for !strings.Contains(output, marker) {
		m, last := s.next()
		if last {
			s.Fatalf("the stream ended with %+v after %q, before %q", m.Error, output, marker)
		}
		output += string(m.Event.Data.Stdout) + string(m.Event.Data.Pty)
	}
	return output
}

type outcome struct {
	stdout, stderr string
	end            end
	err            rpcError
}

func (s *stream) finish() (o outcome) {
	s.Helper()
	var stdout, stderr []byte
	for {
		m, last := s.next()
		if last {
			o.stdout, o.stderr, o.err = string(stdout), string(stderr), m.Error
			return o
		}
		equal(s, o.end, end{}) // Nothing may follow the end.
		if m.Event.End != nil {
			o.end = *m.Event.End
		}
		stdout = append(append(stdout, m.Event.Data.Stdout...), m.Event.Data.Pty...)
		stderr = append(stderr, m.Event.Data.Stderr...)
	}
}

func bash(script string) object { return object{"cmd": "/bin/bash", "args": []string{"-c", script}} }

func (a *agent) start(script string, headers ...string) *stream {
	a.Helper()
	return a.stream("Start", object{"process": bash(script)}, headers...).begun()
}

// run returns the stdout of a script that must succeed.
func (a *agent) run(script string, headers ...string) string {
	a.Helper()
	o := a.stream("Start", object{"process": bash(script), "stdin": false}, headers...).begun().finish()
	if o.end != success || o.err != (rpcError{}) {
		a.Fatalf("%s: %.600s", script, fmt.Sprintf("%+v", o))
	}
	return o.stdout
}

func (s *stream) kill() {
	s.Helper()
	s.call("SendSignal", object{"process": s.selector(), "signal": "SIGNAL_SIGKILL"})
}

func (s *stream) send(kind, text string) {
	s.Helper()
	s.call("SendInput", object{"process": s.selector(), "input": object{kind: []byte(text)}})
}

var (
	success = end{Exited: true, Status: "exit status 0"}
	killed  = end{ExitCode: -1, Status: "signal: killed", Error: "signal: killed"}
)
