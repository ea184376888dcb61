// Package harness runs the real daemon for tests and benchmarks, and works only
// under hack/isolate. It is not offered to other programs.
//
// On Linux that means namespaces with no route out. FreeBSD has none, so there a
// daemon is kept apart only by being an installation of its own that listens on
// loopback, and there are no test hosts.
//
// A program calls [Start] and [Daemon.Close]. A test calls [New] for a daemon of
// its own, or shares one through [Main]:
//
//	var daemon *harness.Daemon
//
//	func TestMain(m *testing.M) { harness.Main(m, harness.Options{}, &daemon) }
//
//	func TestEchoPrintsItsArgument(t *testing.T) {
//		sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
//		if out := daemon.MustShell(t, sandbox, "echo hi"); out != "hi\n" {
//			t.Errorf("got %q", out)
//		}
//	}
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// patience bounds every wait. It is generous because tests share busy machines.
	patience = 2 * time.Minute
	logTail  = 200
)

// Isolated fails unless this process runs under hack/isolate.
func Isolated() error {
	if os.Getenv("COPPICE_ISOLATED") != isolation {
		return errors.New(`this changes mounts and networking, so it runs only under hack/isolate: use "make test", or: go test -exec "$PWD/hack/isolate" ./test/NAME`)
	}
	return nil
}

var checkout = sync.OnceValue(func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "isolate")); err == nil {
			return dir
		}
	}
	return start
})

// Path names a file of the checkout that holds the working folder, as in Path("bin", "coppice").
func Path(elements ...string) string {
	return filepath.Join(append([]string{checkout()}, elements...)...)
}

// CachePath names a file among the tools and images that `make test-deps` keeps outside the checkout.
func CachePath(elements ...string) string {
	cache, _ := os.UserCacheDir()
	return filepath.Join(append([]string{cache, "coppice"}, elements...)...)
}

// New starts a daemon that is purged when the test ends. If the test fails, it shows the daemon's log.
func New(t testing.TB, options Options) *Daemon {
	t.Helper()
	d, err := Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(d.logReport())
		}
	})
	return d
}

// Main is a TestMain whose tests share the daemon that it stores in *shared. It does not return.
func Main(m *testing.M, options Options, shared **Daemon) {
	d, err := Start(context.Background(), options)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	*shared = d
	code := m.Run()
	if err := d.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	if code != 0 {
		fmt.Fprintln(os.Stderr, d.logReport())
	}
	os.Exit(code)
}

// Poll calls check until it returns nil. After two minutes, or when ctx ends, it returns check's last error.
func Poll(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// Eventually is Poll for tests.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := Poll(t.Context(), check); err != nil {
		t.Fatal(err)
	}
}

func (d *Daemon) logReport() string {
	lines := strings.SplitAfter(d.Log(), "\n")
	return "the end of the daemon's log:\n" + strings.Join(lines[max(0, len(lines)-logTail):], "")
}
