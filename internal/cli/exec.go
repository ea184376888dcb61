package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"coppice.dev/coppice/internal/envd"
)

func execCommand(dataDir *string) *cobra.Command {
	to := &target{dataDir: dataDir}
	var (
		command    envd.Command
		env        []string
		stdin, tty bool
	)
	cmd := &cobra.Command{
		Use:   "exec NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, given its name or id, and exit with the command's
status. No shell reads the arguments. The command has no time limit, and ends
with all its descendants if this program is interrupted.`,
		Example: `  coppice exec demo -- python3 -V
  tar -c src | coppice exec demo -- tar -x
  coppice exec demo -it --user root -- bash`,
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give a sandbox, then --, then a command, as in `coppice exec demo -- python3 -V`")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			command.Path, command.Args = args[1], args[2:]
			command.Stdout, command.Stderr = os.Stdout, os.Stderr
			if command.Env, err = parseEnv(env); err != nil {
				return err
			}
			if !cmd.Flags().Changed("stdin") {
				stdin = tty || !term.IsTerminal(int(os.Stdin.Fd()))
			}
			if stdin {
				command.Stdin = os.Stdin
			}
			return execute(cmd.Context(), to, args[0], command, tty)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&stdin, "stdin", "i", false, "pass standard input on; a pipe or a file is passed unless --stdin=false")
	flags.BoolVarP(&tty, "tty", "t", false, "give the command a terminal")
	flags.StringVarP(&command.User, "user", "u", "", "the user to run as, in place of the sandbox's default")
	flags.StringVarP(&command.Dir, "workdir", "w", "", "the folder to run in, in place of the user's home")
	flags.StringArrayVarP(&env, "env", "e", nil, "a variable for the command, as `NAME=VALUE`; may be repeated")
	to.addObjectFlags(flags)
	to.addGatewayFlags(flags)
	return cmd
}

func parseEnv(pairs []string) (map[string]string, error) {
	env := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, fmt.Errorf("--env (COPPICE_ENV) is %q: write NAME=VALUE", pair)
		}
		env[name] = value
	}
	return env, nil
}

func execute(ctx context.Context, to *target, name string, command envd.Command, tty bool) error {
	gateway, err := to.gateway()
	if err != nil {
		return err
	}
	var agent *agentClient
	err = to.withSandboxID(ctx, name, func(id string) (err error) {
		agent, err = gateway.agent(ctx, id)
		return err
	})
	if err != nil {
		return err
	}

	// A command outlives a dropped stream, so this program must survive a closed
	// terminal or pipe for long enough to kill it. nohup keeps its meaning.
	if !signal.Ignored(syscall.SIGHUP) {
		var stop func()
		ctx, stop = untilSignal(ctx, syscall.SIGHUP)
		defer stop()
	}
	signal.Ignore(syscall.SIGPIPE)

	run := envd.Run
	if tty {
		run = runInTerminal
	}
	code, err := run(ctx, agent, gateway.url, command)
	failure, fromAgent := errors.AsType[*connect.Error](err)
	switch {
	case err == nil && code == 0:
		return nil
	case err == nil:
		return exitStatus(code)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case fromAgent && connect.IsWireError(err):
		return errors.New(failure.Message())
	case fromAgent && agent.isPaused(ctx):
		return fmt.Errorf("sandbox %s is paused: run `coppice resume %[1]s` first", name)
	case fromAgent:
		return fmt.Errorf("lost sandbox %s before the command ended, as happens when it stops or the daemon does: %w", name, err)
	case errors.Is(err, syscall.EPIPE):
		return signalStatus(syscall.SIGPIPE)
	default:
		return err
	}
}
