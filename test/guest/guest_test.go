// Package guest tests what the agent promises only together with a real sandbox:
// its cgroups and user namespace or its jail, and its disk. It is not offered to other programs.
package guest

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/envd/filesystem"
	"coppice.dev/coppice/internal/envd/filesystem/filesystemconnect"
	"coppice.dev/coppice/internal/envd/process"
	"coppice.dev/coppice/internal/envd/process/processconnect"
	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) { harness.Main(m, harness.Options{}, &daemon) }

type sandbox struct {
	*testing.T
	object   *v1.Sandbox
	client   *http.Client
	commands processconnect.ProcessClient
	files    filesystemconnect.FilesystemClient
}

func newSandbox(t *testing.T, resources v1.Resources) *sandbox {
	t.Helper()
	s := &sandbox{T: t, object: daemon.NewSandbox(t, v1.SandboxSpec{Resources: resources})}
	var err error
	s.client, err = daemon.AgentClient(t.Context(), s.object)
	s.must(err)
	s.commands = processconnect.NewProcessClient(s.client, daemon.URL, connect.WithProtoJSON())
	s.files = filesystemconnect.NewFilesystemClient(s.client, daemon.URL, connect.WithProtoJSON())
	return s
}

func (s *sandbox) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *sandbox) shell(script string) string {
	s.Helper()
	return strings.TrimSpace(daemon.MustShell(s.T, s.object, script))
}

func (s *sandbox) awaitOutput(script, want string) {
	s.Helper()
	harness.Eventually(s.T, func() error {
		if got := s.shell(script); got != want {
			return fmt.Errorf("%s printed %q, want %q", script, got, want)
		}
		return nil
	})
}

func (s *sandbox) start(script string, terminal *process.PTY) *connect.ServerStreamForClient[process.StartResponse] {
	s.Helper()
	config := &process.ProcessConfig{Cmd: "bash", Args: []string{"-c", script}}
	stream, err := s.commands.Start(s.Context(), connect.NewRequest(&process.StartRequest{Process: config, Pty: terminal}))
	s.must(err)
	s.Cleanup(func() { _ = stream.Close() })
	if !stream.Receive() {
		s.Fatalf("no start event: %v", stream.Err())
	}
	return stream
}

func (s *sandbox) upload(path string, content io.Reader) int {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), http.MethodPost, daemon.URL+"/files?path="+path, content)
	s.must(err)
	request.Header.Set("Content-Type", "application/octet-stream")
	request.Header.Set("X-Metadata-Origin", "test")
	response, err := s.client.Do(request)
	s.must(err)
	s.must(response.Body.Close())
	return response.StatusCode
}

func TestKillFindsDescendantsThatLeftTheSessionOrBecameRoot(t *testing.T) {
	s := newSandbox(t, v1.Resources{})
	s.shell(detach + ` sleep 1000 >/dev/null 2>&1`)
	stream := s.start(detach+` sleep 1001 >/dev/null 2>&1; sudo `+detach+` sleep 1002; sleep 1003`, nil)
	const sleepers = `ps -A -o args= | grep '^sleep ' | sort | xargs`
	s.awaitOutput(sleepers, "sleep 1000 sleep 1001 sleep 1002 sleep 1003")
	selector := &process.ProcessSelector{Selector: &process.ProcessSelector_Pid{Pid: stream.Msg().GetEvent().GetStart().GetPid()}}
	_, err := s.commands.SendSignal(t.Context(), connect.NewRequest(&process.SendSignalRequest{Process: selector, Signal: process.Signal_SIGNAL_SIGKILL}))
	s.must(err)
	s.awaitOutput(sleepers, "sleep 1000")
}

func TestUserOwnsItsStreamsAndTerminal(t *testing.T) {
	s := newSandbox(t, v1.Resources{})
	if got := s.shell(`echo out >/dev/stdout; echo >/dev/stderr; ls ` + descriptors + ` | xargs; true`); !strings.HasPrefix(got, "out\n0 1 2") {
		t.Errorf("with pipes: %q", got)
	}
	var output []byte
	for stream := s.start(ownerOf+` $(tty) >/dev/stdout; sudo id -un >/dev/tty`, &process.PTY{}); stream.Receive(); {
		output = append(output, stream.Msg().GetEvent().GetData().GetPty()...)
	}
	if got := strings.Join(strings.Fields(string(output)), " "); got != "user root" {
		t.Errorf("on a terminal: %q", output)
	}
}

func TestUploadPastTheDiskLimitIs507AndLeavesRoom(t *testing.T) {
	s := newSandbox(t, v1.Resources{Disk: new(resource.MustParse("64Mi"))})
	// Random bytes, since ZFS compresses.
	if status := s.upload("big", io.LimitReader(rand.Reader, 128<<20)); status != http.StatusInsufficientStorage {
		t.Fatalf("the upload gave %d", status)
	}
	s.awaitOutput(`test ! -e big && echo fits >small && cat small; true`, "fits")
}

func listManyInASmallSandbox(t *testing.T) *sandbox {
	s := newSandbox(t, v1.Resources{Memory: new(resource.MustParse("64Mi"))})
	s.shell(`mkdir many && cd many && seq -f %0100g 50000 | xargs touch`)
	list, err := s.files.ListDir(t.Context(), connect.NewRequest(&filesystem.ListDirRequest{Path: "many"}))
	s.must(err)
	if n := len(list.Msg.GetEntries()); n != 50_000 {
		t.Fatalf("%d entries", n)
	}
	return s
}
