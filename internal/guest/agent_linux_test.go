package guest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"coppice.dev/coppice/internal/guest"
)

const (
	agentVariable  = "GUEST_TEST_AGENT"
	workerVariable = "GUEST_TEST_WORKER"
	patience       = 30 * time.Second

	passwd = "root:x:0:0::/root:/bin/bash\nuser:x:4100:4100::/home/user:/bin/bash\nhomeless:x:4101:4101::/nonexistent:/bin/sh\n"
	group  = "root:x:0:\nuser:x:4100:\nwheel:x:4200:homeless,user\n"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == guest.WorkerArgument {
		if guest.Work(seccompConfinement{}) != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	if dir := os.Getenv(agentVariable); dir != "" {
		fmt.Fprintln(os.Stderr, serveAsInit(dir))
		os.Exit(1)
	}
	if os.Getenv("COPPICE_ISOLATED") == "" {
		fmt.Fprintln(os.Stderr, `these tests need root and namespaces: run go test -exec "$PWD/hack/isolate" ./internal/guest`)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// serveAsInit is PID 1 of a namespace with its own /etc, /root, /home and /run, and a tiny disk at /mnt.
func serveAsInit(dir string) error {
	// A careless parent's legacy, which commands must not inherit. Descriptor 3 stays open too.
	syscall.Umask(0o077)
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTTOU)
	inherited := os.NewFile(3, "listener")
	defer func() { _ = inherited.Close() }()
	listener, err := net.FileListener(inherited)
	if err = errors.Join(err,
		syscall.Mount("proc", "/proc", "proc", 0, ""),
		syscall.Mount(dir+"/etc", "/etc", "", syscall.MS_BIND, ""),
		syscall.Mount(dir+"/root", "/root", "", syscall.MS_BIND, ""),
		syscall.Mount(dir+"/home", "/home", "", syscall.MS_BIND, ""),
		syscall.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		syscall.Mount("tmpfs", "/mnt", "tmpfs", 0, "size=1m"),
	); err != nil {
		return err
	}
	if os.Getenv(workerVariable) == "true" {
		return guest.ServeWithWorker(listener, groupJobs{}, seccompConfinement{})
	}
	return guest.Serve(listener, groupJobs{}, func() {})
}

// groupJobs makes a job of each process group.
type groupJobs struct{}

type groupJob struct {
	leader   int
	released bool
}

func (groupJobs) Start(fork func() (int, error)) (guest.Job, error) {
	pid, err := fork()
	if err != nil {
		return nil, err
	}
	return &groupJob{leader: pid}, nil
}

func (j *groupJob) Signal(sig syscall.Signal) error {
	if j.released {
		os.Exit(3)
	}
	if err := syscall.Kill(-j.leader, sig); err != syscall.ESRCH {
		return err
	}
	return nil
}

func (j *groupJob) Release() { j.released = true }

// An agent is a fresh guest.Serve in a process of its own.
type agent struct {
	*testing.T
	ctx    context.Context
	pid    int
	socket string
	client *http.Client
}

// startAgent gives a file worker to the tests whose names begin with TestWorker.
func startAgent(t *testing.T) *agent {
	t.Helper()
	t.Parallel()
	dir, err := os.MkdirTemp("", "agent")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, errors.Join(
		os.Mkdir(dir+"/etc", 0o755), os.Mkdir(dir+"/root", 0o700),
		os.MkdirAll(dir+"/home/user", 0o755), os.Chown(dir+"/home/user", 4100, 4100),
		os.WriteFile(dir+"/etc/passwd", []byte(passwd), 0o644), os.WriteFile(dir+"/etc/group", []byte(group), 0o644)))

	a := &agent{T: t, socket: filepath.Join(dir, "socket")}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: a.socket})
	must(t, err)
	listener.SetUnlinkOnClose(false)
	socket, err := listener.File()
	must(t, err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr, cmd.ExtraFiles = []string{agentVariable + "=" + dir}, os.Stderr, []*os.File{socket}
	cmd.Env = append(cmd.Env, fmt.Sprint(workerVariable, "=", strings.HasPrefix(t.Name(), "TestWorker")))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	must(t, errors.Join(cmd.Start(), socket.Close(), listener.Close()))
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	var cancel context.CancelFunc
	a.ctx, cancel = context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	a.pid = cmd.Process.Pid
	a.client = &http.Client{Transport: &http.Transport{
		DisableCompression: true,
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", a.socket) },
	}}
	equal(t, a.http("GET", "/health", nil).status, http.StatusNoContent)
	return a
}

// outside returns the test's name for one of the agent's paths.
func (a *agent) outside(path string) string { return fmt.Sprintf("/proc/%d/root%s", a.pid, path) }

func (a *agent) contentOf(path string) string {
	a.Helper()
	content, err := os.ReadFile(a.outside(path))
	must(a, err)
	return string(content)
}

func (a *agent) exists(path string) bool {
	_, err := os.Lstat(a.outside(path))
	return err == nil
}

func (a *agent) alive(pid string) bool { return a.exists("/proc/" + strings.TrimSpace(pid)) }

// status returns a number from the agent's /proc/1/status.
func (a *agent) status(field string) int {
	a.Helper()
	_, rest, _ := strings.Cut(a.contentOf("/proc/1/status"), "\n"+field+":")
	n, err := strconv.Atoi(strings.Fields(rest)[0])
	must(a, err)
	return n
}

func (a *agent) openFiles() int {
	a.Helper()
	files, err := os.ReadDir(a.outside("/proc/1/fd"))
	must(a, err)
	return len(files)
}

func (a *agent) eventually(what string, holds func() bool) {
	a.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.600s, want %.600s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func contains(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%.600q lacks %q", text, part)
	}
}

// idle waits until none of the agent's threads has run or been ready to for the whole of quiet.
func (a *agent) idle(quiet time.Duration) {
	a.Helper()
	var last string
	var since time.Time
	a.eventually("the agent is idle", func() bool {
		threads, err := filepath.Glob(a.outside("/proc/1/task/*/status"))
		must(a, err)
		var now strings.Builder
		for _, thread := range threads {
			status, _ := os.ReadFile(thread)
			for line := range strings.Lines(string(status)) {
				if strings.HasPrefix(line, "State:") || strings.Contains(line, "ctxt_switches") {
					now.WriteString(line)
				}
			}
		}
		if now.String() != last || strings.Contains(last, "(running)") {
			last, since = now.String(), time.Now()
		}
		return time.Since(since) > quiet
	})
}
