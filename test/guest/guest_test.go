//go:build linux

// Package guest tests what the agent promises only together with a real sandbox:
// its cgroups, its user namespace and its disk. It is not offered to other programs.
package guest

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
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
	s.shell(`setsid sleep 1000 >/dev/null 2>&1 &`)
	stream := s.start(`(setsid sleep 1001 >/dev/null 2>&1 &); sudo setsid -f sleep 1002; sleep 1003`, nil)
	const sleepers = `ps -C sleep -o args= | sort | xargs`
	s.awaitOutput(sleepers, "sleep 1000 sleep 1001 sleep 1002 sleep 1003")
	selector := &process.ProcessSelector{Selector: &process.ProcessSelector_Pid{Pid: stream.Msg().GetEvent().GetStart().GetPid()}}
	_, err := s.commands.SendSignal(t.Context(), connect.NewRequest(&process.SendSignalRequest{Process: selector, Signal: process.Signal_SIGNAL_SIGKILL}))
	s.must(err)
	s.awaitOutput(sleepers, "sleep 1000")
}

func TestUserOwnsItsStreamsAndTerminal(t *testing.T) {
	s := newSandbox(t, v1.Resources{})
	if got := s.shell(`echo out >/dev/stdout; echo >/dev/stderr; ls /proc/$$/fd | xargs; true`); !strings.HasPrefix(got, "out\n0 1 2") {
		t.Errorf("with pipes: %q", got)
	}
	var output []byte
	for stream := s.start(`stat -c %U $(tty) >/dev/stdout; sudo id -un >/dev/tty`, &process.PTY{}); stream.Receive(); {
		output = append(output, stream.Msg().GetEvent().GetData().GetPty()...)
	}
	if got := strings.Join(strings.Fields(string(output)), " "); got != "user root" {
		t.Errorf("on a terminal: %q", output)
	}
}

func TestRootCannotEndTheAgentWithKill(t *testing.T) {
	s := newSandbox(t, v1.Resources{})
	s.shell(`touch /dev/shm/same-boot; sudo bash -c 'for n in {1..64}; do kill -$n 1; done'; sleep 0.2`)
	s.shell(`test -e /dev/shm/same-boot`)
}

func TestTemplatesFilesCanBeWatchedTaggedAndMoved(t *testing.T) {
	s := newSandbox(t, v1.Resources{})
	watch, err := s.files.WatchDir(t.Context(), connect.NewRequest(&filesystem.WatchDirRequest{Path: "/etc/skel", Recursive: true}))
	s.must(err)
	defer func() { _ = watch.Close() }()
	watch.Receive()
	if status := s.upload("/etc/skel/.profile", strings.NewReader("new")); status != http.StatusOK {
		t.Fatalf("the upload gave %d", status)
	}
	if !watch.Receive() || watch.Msg().GetFilesystem().GetName() != ".profile" {
		t.Fatalf("the watch gave %v, %v", watch.Msg(), watch.Err())
	}
	for _, move := range [][2]string{{"/etc/skel", "~/skel"}, {"~/skel", "/dev/shm/skel"}} {
		stat, err := s.files.Stat(t.Context(), connect.NewRequest(&filesystem.StatRequest{Path: move[0] + "/.profile"}))
		s.must(err)
		if entry := stat.Msg.GetEntry(); entry.GetOwner() != "user" || entry.GetMetadata()["origin"] != "test" {
			t.Fatalf("the entry is %v", entry)
		}
		_, err = s.files.Move(t.Context(), connect.NewRequest(&filesystem.MoveRequest{Source: move[0], Destination: move[1]}))
		s.must(err)
	}
	s.awaitOutput(`cat /dev/shm/skel/.profile`, "new")
}

func TestUploadPastTheDiskLimitIs507AndLeavesRoom(t *testing.T) {
	s := newSandbox(t, v1.Resources{Disk: new(resource.MustParse("64Mi"))})
	if status := s.upload("big", strings.NewReader(strings.Repeat("x", 128<<20))); status != http.StatusInsufficientStorage {
		t.Fatalf("the upload gave %d", status)
	}
	s.awaitOutput(`test ! -e big && echo fits >small && cat small; true`, "fits")
}

func TestLargeListingFitsInASmallSandbox(t *testing.T) {
	s := newSandbox(t, v1.Resources{Memory: new(resource.MustParse("64Mi"))})
	s.shell(`mkdir many && cd many && seq -f %0100g 50000 | xargs touch`)
	list, err := s.files.ListDir(t.Context(), connect.NewRequest(&filesystem.ListDirRequest{Path: "many"}))
	s.must(err)
	if n := len(list.Msg.GetEntries()); n != 50_000 {
		t.Fatalf("%d entries", n)
	}
	t.Log(s.shell(`grep VmHWM /proc/1/status`))
	harness.Eventually(t, func() error {
		// The agent gives memory back only once it is left alone, so ask from inside, after a pause.
		kib, err := strconv.Atoi(s.shell(`sleep 3; awk '/RssAnon/ {print $2}' /proc/1/status`))
		if err == nil && kib > 6<<10 {
			err = fmt.Errorf("the agent keeps %d KiB", kib)
		}
		return err
	})
}
