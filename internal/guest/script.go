package guest

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/envd/process"
)

// restorePath puts $1 back in front if a profile has replaced PATH, as Debian's and Alpine's do.
// It shares the script's first line, so that the shell's messages have the right line numbers.
const restorePath = `case ":$PATH:" in *":$1:"*) ;; *) PATH="$1:$PATH" ;; esac; shift; `

// A script is a template's text for a login shell.
type script struct {
	config     agentapi.Config
	user, text string
	tag        *string
	unlogged   bool
}

func (a *agent) startScript(ctx context.Context, s script) (*command, *follower, error) {
	defer startGate.enter().leave()
	who, err := templateCaller(s.config, s.user)
	if err != nil {
		return nil, nil, err
	}
	path, hasPath := s.config.Env["PATH"]
	shell, err := findShell(path)
	if err != nil {
		return nil, nil, err
	}
	args, options := []string{"-c", s.text}, startOptions{oneOutput: true, unlogged: s.unlogged}
	if hasPath {
		args = []string{"-c", restorePath + s.text, shell, path}
	}
	// Not every sh knows -l, and not every bash logs in for a dash before its name.
	if filepath.Base(shell) == "bash" {
		args = append([]string{"-l"}, args...)
	} else {
		options.argv0 = "-sh"
	}
	request := &process.StartRequest{Process: &process.ProcessConfig{Cmd: shell, Args: args}, Tag: s.tag}
	return a.commands.start(ctx, who, request, options)
}

func findShell(alsoIn string) (string, error) {
	for _, name := range []string{"bash", "sh"} {
		if shell, err := findProgram(name, defaultPath+":"+alsoIn, "/"); err == nil {
			return shell, nil
		}
	}
	return "", invalid("the template has neither bash nor sh to run a command with: copy a shell in, or start from an image that has one")
}

// runScript returns when the shell has exited, whatever it left running. The end of ctx kills it.
func (a *agent) runScript(ctx context.Context, s script, show func([]byte)) error {
	c, output, err := a.startScript(ctx, s)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = c.signal(syscall.SIGKILL) })
	defer stop()
	output.showUntil(c.exit, show)
	c.drain()
	output.showUntil(c.done, show)
	return c.failure()
}

// failure says how the first process ended, unless that was well.
func (c *command) failure() error {
	if c.end.ExitCode != 0 {
		return errors.New(c.end.Status)
	}
	return nil
}

// showUntil passes on the output of a command that has only one, up to the moment when stop is closed.
func (f *follower) showUntil(stop <-chan struct{}, show func([]byte)) {
	for {
		select {
		case event := <-f.events:
			show(event.GetData().GetStdout())
		case <-stop:
			for range len(f.events) {
				show((<-f.events).GetData().GetStdout())
			}
			return
		}
	}
}

// An outputTail is the end of a command's output.
type outputTail []byte

func (t *outputTail) add(output []byte) {
	all := append(*t, output...)
	*t = append(outputTail(nil), all[max(len(all)-agentapi.MaxCommandOutputBytes, 0):]...)
}
