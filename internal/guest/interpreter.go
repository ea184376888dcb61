package guest

import (
	"context"
	"errors"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/guest/interpreter"
	"coppice.dev/coppice/internal/guest/jupyter"
)

// warmKernels returns once the default contexts of these languages are up, started as config says.
func (a *agent) warmKernels(ctx context.Context, config agentapi.Config, languages []string) error {
	who, err := templateCaller(config, "")
	if err != nil {
		return err
	}
	return a.interpreter.Warm(ctx, kernelOwner{who, a.commands}, languages)
}

// withoutCode is for the interpreter, whose errors are plain text.
func withoutCode(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(messageOf(err))
}

// interpreterSandbox is the agent as the interpreter sees it.
type interpreterSandbox struct{ *agent }

func (s interpreterSandbox) Owner() (interpreter.Owner, error) {
	defer diskGate.enter().leave()
	who, err := s.settings.callerNamed("")
	return kernelOwner{who, s.commands}, withoutCode(err)
}

func (interpreterSandbox) ReadFile(path string, limit int64) ([]byte, error) {
	return readSmall(path, limit)
}

func (interpreterSandbox) CheckEnv(env map[string]string) error { return withoutCode(checkEnv(env)) }

type kernelOwner struct {
	who      *caller
	commands *commandTable
}

func (o kernelOwner) UID() uint32 { return o.who.uid }

func (o kernelOwner) Env() map[string]string { return o.who.environment() }

func (o kernelOwner) Dir(cwd string) (string, error) {
	defer diskGate.enter().leave()
	dir, err := startDir(o.who, cwd)
	return dir, withoutCode(err)
}

func (o kernelOwner) Start(ctx context.Context, spec jupyter.Spec, dir string, env map[string]string) (*jupyter.Kernel, error) {
	// A socket on the disk would be copied into snapshots, with the key beside it.
	memory, err := openMemory()
	if err != nil {
		return nil, withoutCode(err)
	}
	_ = memory.Close()
	return jupyter.Start(ctx, jupyter.Options{
		Spec: spec, Dir: agentapi.MemoryDir, UID: int(o.who.uid), GID: int(o.who.gid),
		Run: func(argv []string) (jupyter.Process, error) {
			p, err := o.commands.startKernel(o.who, argv, dir, env)
			return p, withoutCode(err)
		},
	})
}
