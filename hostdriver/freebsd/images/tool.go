package images

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// offlineEnvironment keeps the operator's settings and secrets out of the image.
var offlineEnvironment = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LC_ALL=C.UTF-8"}

var (
	login = regexp.MustCompile(`://[^/\s]*@`)
	// pkg numbers each package that it works on, as in "[3/61] Installing bash-5.3".
	pkgProgress = regexp.MustCompile(`^\[ *(\d+)/(\d+)\] (Fetching|Installing) `)
)

func hideLogins(text string) string {
	return login.ReplaceAllString(text, "://")
}

// tool is one run of a program of the host, with no shell.
type tool struct {
	argv, env []string
	stdin     io.Reader
}

// call returns what a tool printed to its standard output. The tool dies with this process.
func (b *build) call(ctx context.Context, t tool) (string, error) {
	cmd := exec.CommandContext(ctx, t.argv[0], t.argv[1:]...)
	stdout, stderr := &progressLog{say: b.say}, &bytes.Buffer{}
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = "/", t.env, t.stdin, stdout, stderr
	// After a crash, the next build waits until this one's processes have gone.
	cmd.ExtraFiles = []*os.File{b.Lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	// Linux sends the signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); ctx.Err() != nil {
		return "", context.Cause(ctx)
	} else if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", t.argv[0], err, hideLogins(strings.TrimSpace(lastLines(stdout.text.String())+"\n"+lastLines(stderr.String()))))
	}
	return stdout.text.String(), nil
}

func lastLines(text string) string {
	const kept = 12
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-kept):], "\n")
}

// progressLog keeps a tool's output, and boils pkg's hundreds of lines down to a dozen.
type progressLog struct {
	say  func(format string, args ...any)
	text bytes.Buffer
	read int
}

func (l *progressLog) Write(p []byte) (int, error) {
	const packagesPerLine = 10
	l.text.Write(p)
	for {
		line, _, complete := bytes.Cut(l.text.Bytes()[l.read:], []byte("\n"))
		if !complete {
			return len(p), nil
		}
		l.read += len(line) + 1
		if found := pkgProgress.FindStringSubmatch(string(line)); found != nil {
			if count, _ := strconv.Atoi(found[1]); count%packagesPerLine == 0 {
				l.say("%s package %d of %s", strings.ToLower(found[3]), count, found[2])
			}
		}
	}
}
