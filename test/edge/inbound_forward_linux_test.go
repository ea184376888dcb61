package edge

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// portForward is a running `coppice port-forward`.
type portForward struct {
	*harness.Cmd
	addresses  []string
	complaints *bufio.Reader
}

func (in inbound) startPortForward(cmd *harness.Cmd, listeners int) portForward {
	in.Helper()
	stdout, err := cmd.StdoutPipe()
	in.ok(err)
	stderr, err := cmd.StderrPipe()
	in.ok(err)
	in.ok(cmd.Start())
	in.Cleanup(func() { _ = cmd.Wait() })
	forward := portForward{Cmd: cmd, complaints: bufio.NewReader(stderr)}
	for lines := bufio.NewScanner(stdout); len(forward.addresses) < listeners; {
		if !lines.Scan() {
			complaint, _ := io.ReadAll(stderr)
			in.Fatalf("it ended: %s", complaint)
		}
		forward.addresses = append(forward.addresses, strings.Fields(lines.Text())[2])
	}
	return forward
}

// askDigest needs the server's greeting to come first, and its answer to follow a half-close.
func askDigest(address string, seed byte, size int64) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	replies, sent := bufio.NewReader(conn), sha256.New()
	if greeting, err := replies.ReadString('\n'); greeting != "ready\n" {
		return fmt.Errorf("the greeting was %q: %w", greeting, err)
	}
	if _, err := io.CopyN(io.MultiWriter(conn, sent), rand.NewChaCha8([32]byte{seed}), size); err != nil {
		return err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return err
	}
	answer, err := io.ReadAll(replies)
	if err == nil && string(answer) != fmt.Sprintf("%x", sent.Sum(nil)) {
		return fmt.Errorf("the digest was %q", answer)
	}
	return err
}

func TestPortForwardCarriesRawConnectionsIntoASealedSandbox(t *testing.T) {
	t.Parallel()
	in := newInbound(t, daemon, v1.SandboxSpec{
		Network: v1.SandboxNetwork{AllowInternetAccess: new(false), AllowPublicTraffic: new(false)}, Lifecycle: v1.Lifecycle{AutoResume: true},
	})
	forward := in.startPortForward(daemon.Coppice(t.Context(), "port-forward", "sandbox/"+in.object.Name, ":7000", "0:7001"), 4)
	_, port, _ := net.SplitHostPort(forward.addresses[0])
	if got := fmt.Sprint(forward.addresses[:2]); got != fmt.Sprintf("[127.0.0.1:%s [::1]:%[1]s]", port) {
		t.Errorf("it listens at %s", got)
	}
	if askDigest(forward.addresses[2], 0, 0) == nil {
		t.Error("a closed port answered")
	}
	if complaint, _ := forward.complaints.ReadString('\n'); !strings.Contains(complaint, "nothing listens on port 7001") {
		t.Errorf("it said %q", complaint)
	}
	in.pause(true)
	var all errgroup.Group
	for n := range 48 {
		all.Go(func() error { return askDigest(forward.addresses[n%2], byte(n), int64(n*n)<<9) })
	}
	in.ok(all.Wait())

	for args, cause := range map[string]string{
		"http": "not a TCP port", "80:0": "not a TCP port", "65536": "not a TCP port", "127.0.0.1:80:80": "--address", "--address=me :80": "--address",
		port + ":80": "address already in use", ":80 --api-key=wrong": "API key is wrong",
	} {
		result, err := daemon.Coppice(t.Context(), append([]string{"port-forward", in.id}, strings.Fields(args)...)...).Result()
		if err != nil || result.ExitCode != 1 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("%s: %v, %s", args, err, result)
		}
	}

	in.api(http.StatusNoContent, "DELETE /sandboxes/"+in.id, "")
	_ = askDigest(forward.addresses[0], 0, 0)
	if complaint, _ := io.ReadAll(forward.complaints); !strings.Contains(string(complaint), "was not found") || forward.Wait() == nil {
		t.Errorf("it ended with %q", complaint)
	}
}
