package harness

import (
	"bufio"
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
)

func TestHostsRefuseToStartOutsideIsolate(t *testing.T) {
	t.Setenv("COPPICE_ISOLATED", "")
	if _, err := StartHost(HostOptions{}); err == nil || !strings.Contains(err.Error(), "hack/isolate") {
		t.Errorf("got %v", err)
	}
}

func TestIsolateHasOnlyLoopbackAndItsOwnProcesses(t *testing.T) {
	const script = `ls /sys/class/net; ip -4 route show default; ip -6 route show default; cat /etc/resolv.conf; grep -c -a -e --init /proc/1/cmdline`
	if got := Command(t.Context(), "sh", "-c", script).Must(t); got != "lo\nnameserver 127.0.0.1\n1\n" {
		t.Errorf("got %q", got)
	}
}

func TestIsolatePassesOnSignalsAndRemovesWhatItMade(t *testing.T) {
	if err := Isolated(); err != nil {
		t.Fatal(err)
	}
	// On cgroup v2, only a process that is alone in its cgroup can divide it.
	const alone = `own=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
		if [ -e "$own/memory.max" ]; then mkdir "$own-nested" && echo $$ >"$own-nested/cgroup.procs"; fi
		exec "$@"`
	const script = `trap 'exit 7' TERM
		group=/sys/fs/cgroup/pids$(sed -n 's/^[0-9]*:pids://p' /proc/self/cgroup)
		[ -d "$group" ] || group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
		mkdir "$group/inner"
		sleep 600 &
		echo "$TMPDIR $group/inner $group"
		wait`
	cmd := Command(t.Context(), "sh", "-c", alone, "sh", Path("hack", "isolate"), "sh", "-c", script)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	wantMade := func(want bool) {
		for _, path := range strings.Fields(line) {
			if _, err := os.Stat(path); (err == nil) != want {
				t.Errorf("%s: got %v, want existence to be %v", path, err, want)
			}
		}
	}
	wantMade(true)
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
		t.Errorf("got %v, want exit code 7", err)
	}
	wantMade(false)
}

func TestHostIsAnotherMachineInBothDirections(t *testing.T) {
	host := NewHost(t, HostOptions{Addresses: []string{"198.51.100.10/24", "2001:db8::10/64"}, DefaultRoute: true})
	tellPeer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, _ = fmt.Fprint(w, peer)
	})
	host.Serve(t, ":80", tellPeer)
	for url, want := range map[string]string{"http://198.51.100.10": "198.51.100.1", "http://[2001:db8::10]": "2001:db8::1"} {
		response, err := http.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil || string(got) != want {
			t.Errorf("%s saw %q (%v), want %s", url, got, err, want)
		}
	}

	listener, err := net.Listen("tcp", "198.51.100.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() { _ = http.Serve(listener, tellPeer) }()
	if got := host.On(Command(t.Context(), "curl", "-sS", listener.Addr().String())).Must(t); got != "198.51.100.10" {
		t.Errorf("a command on the host came from %q", got)
	}

	ServeDNS(t, map[string][]string{"host.test": {"198.51.100.10", "2001:db8::10"}})
	addresses, err := net.LookupHost("host.test")
	if slices.Sort(addresses); err != nil || !slices.Equal(addresses, []string{"198.51.100.10", "2001:db8::10"}) {
		t.Errorf("got %v, %v", addresses, err)
	}
}
