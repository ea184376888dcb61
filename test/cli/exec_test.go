package cli_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestExecPassesStreamsAndTheExitCode(t *testing.T) {
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	for _, name := range []string{sandbox.Name, sandbox.Status.SandboxID} {
		got, err := coppice(t, "exec", name, "--", "sh", "-c", "cat; echo err >&2; exit 7").Input("in").Result()
		if want := (harness.Result{Stdout: "in", Stderr: "err\n", ExitCode: 7}); err != nil || got != want {
			t.Errorf("%v: %s", err, got)
		}
	}

	binary := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(binary)
	if got := coppice(t, "exec", "-i", sandbox.Name, "--", "cat").Input(string(binary)).Must(t); got != string(binary) {
		t.Errorf("%d bytes came back changed, as %d", len(binary), len(got))
	}
	wantOutput(t, coppice(t, "exec", sandbox.Name, "--stdin=false", "--", "cat").Input("withheld"), "")

	if got, err := coppice(t, "exec", sandbox.Name, "--", "sh", "-c", "kill -TERM $$").Result(); err != nil || got != (harness.Result{ExitCode: 143}) {
		t.Errorf("%v: %s", err, got)
	}
}

func TestExecTakesAUserAFolderAndVariablesAsText(t *testing.T) {
	name := daemon.NewSandbox(t, v1.SandboxSpec{}).Name
	const script = `id -un; pwd; printf '%s\n' "$A" "$@"`
	wantOutput(t, coppice(t, "exec", name, "--", "sh", "-c", script), "user\n/home/user\n\n")
	wantOutput(t, coppice(t, "exec", name, "--user", "root", "--workdir", "/etc", "--env", `A=x=1,"$y"`, "--", "sh", "-c", script, "sh", "$(id) *", "--user"),
		"root\n/etc\nx=1,\"$y\"\n$(id) *\n--user\n")
	wantFailure(t, coppice(t, "exec", name, "--user", "ghost", "--", "true"), "ghost")
	wantFailure(t, coppice(t, "exec", name, "--workdir", "/missing", "--", "true"), "/missing")
	wantFailure(t, coppice(t, "exec", name, "--", "no-such-program"), "no-such-program")
	wantFailure(t, coppice(t, "exec", name, "--api-key", "e2b_00", "--", "true"), "API key is wrong")
}

// startTicking runs a command that prints lines for a minute beside a sleeping child, and reads the first.
func startTicking(t *testing.T, args ...string) (*harness.Cmd, io.Closer, *strings.Builder) {
	t.Helper()
	cmd := coppice(t, append(args, "--", "sh", "-c", "sleep 600 & for i in $(seq 600); do echo tick; sleep 0.1; done")...)
	stderr := new(strings.Builder)
	cmd.Stderr = stderr
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(cmd.Wait(), stderr)
	}
	return cmd, stdout, stderr
}

func TestInterruptedExecEndsItsCommand(t *testing.T) {
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	for _, tty := range []string{"--tty=false", "--tty"} {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE} {
			cmd, stdout, stderr := startTicking(t, "exec", sandbox.Name, tty)
			if signal == syscall.SIGPIPE {
				must(t, stdout.Close())
			} else {
				must(t, cmd.Process.Signal(signal))
			}
			if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(signal) || stderr.Len() > 0 {
				t.Errorf("%s, %s: %s: %s", tty, signal, cmd.ProcessState, stderr)
			}
			harness.Eventually(t, func() error {
				if left := daemon.MustShell(t, sandbox, "pgrep -ax sleep || true"); left != "" {
					return fmt.Errorf("%s, %s: left running: %s", tty, signal, left)
				}
				return nil
			})
		}
	}
}

func TestExecSaysThatItsSandboxWentAway(t *testing.T) {
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	cmd, _, stderr := startTicking(t, "exec", sandbox.Name)
	must(t, daemon.DeleteSandbox(t.Context(), sandbox))
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("ended with %s", cmd.ProcessState)
	}
	wantMention(t, stderr.String(), "lost sandbox "+sandbox.Name)
}

func TestTerminalCarriesKeysAndSizeAndIsRestored(t *testing.T) {
	name := daemon.NewSandbox(t, v1.SandboxSpec{}).Name
	cmd := coppice(t, "exec", "-it", name, "--", "bash", "--norc")
	terminal, err := pty.StartWithSize(cmd.Cmd, &pty.Winsize{Rows: 31, Cols: 101})
	must(t, err)
	defer func() { _ = terminal.Close() }()
	lines := bufio.NewScanner(terminal)
	answer := func(keys, want string) {
		t.Helper()
		_, err := terminal.WriteString(keys)
		must(t, err)
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		for lines.Scan() {
			if strings.HasSuffix(strings.TrimSpace(lines.Text()), want) {
				return
			}
		}
		t.Fatalf("%q did not print %q", keys, want)
	}
	answer("stty size\n", "31 101")
	must(t, pty.Setsize(terminal, &pty.Winsize{Rows: 42, Cols: 120}))
	answer("until [ $(stty size | cut -d' ' -f1) = 42 ]; do sleep 0.05; done; stty size\n", "42 120")
	// Ctrl-C is for the program in the terminal, and not for coppice.
	answer("sh -c 'echo $((6*7))nd; exec sleep 600'\n", "42nd")
	answer("\x03", "^C")
	answer("echo status $?; exit 5\n", "status 130")
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 5 {
		t.Errorf("ended with %s", cmd.ProcessState)
	}
	modes, err := unix.IoctlGetTermios(int(terminal.Fd()), getTermios)
	if err != nil || modes.Lflag&unix.ECHO == 0 {
		t.Errorf("the terminal was left raw (%v)", err)
	}
	wantMention(t, coppice(t, "exec", "-t", name, "--", "sh", "-c", "tty; wc -c").Input("abc").Must(t), "/dev/pts/", "3\r\n")
}

func TestExecDoesNotWaitForInputThatTheCommandIgnores(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer func() { _, _ = reader.Close(), writer.Close() }()
	cmd := coppice(t, "exec", daemon.NewSandbox(t, v1.SandboxSpec{}).Name, "--", "echo", "done")
	cmd.Stdin = reader
	wantOutput(t, cmd, "done\n")
}

func TestExecAndLogsLeaveTheSandboxsLifeAlone(t *testing.T) {
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{Timeout: &metav1.Duration{Duration: 2 * time.Minute}}})
	before := sandbox.ResourceVersion
	coppice(t, "exec", sandbox.Name, "--", "echo", "a marker").Must(t)
	for _, name := range []string{sandbox.Name, sandbox.Status.SandboxID} {
		wantMention(t, coppice(t, "logs", name).Must(t), "info ", "a marker")
	}
	if must(t, daemon.Refresh(t.Context(), sandbox)); sandbox.ResourceVersion != before {
		t.Errorf("the object changed: %+v", sandbox)
	}
}

func TestExecShowsWhyASandboxIsNotReady(t *testing.T) {
	objects := sandboxYAML("orphan", "{template: missing}") + "---\n" + sandboxYAML("expired", "{lifecycle: {timeout: 1s}}")
	coppice(t, "apply", "-f", "-").Input(objects).Must(t)
	wantFailure(t, coppice(t, "exec", "orphan", "--", "true"), v1.ReasonTemplateNotFound, "missing")
	daemon.Kubectl(t.Context(), "wait", "--for=jsonpath={.status.phase}=Stopped", "sandbox/expired", "--timeout=2m").Must(t)
	wantFailure(t, coppice(t, "exec", "expired", "--", "true"), v1.ReasonExpired)
	coppice(t, "delete", "-f", "-").Input(objects).Must(t)
}
