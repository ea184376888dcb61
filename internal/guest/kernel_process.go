package guest

import (
	"cmp"
	"slices"
	"sync"
	"syscall"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/envd/process"
)

// A kernelProcess is a Jupyter kernel. It has a job as a command does, but clients do not see it among
// those, and what it prints is not logged, since ipykernel repeats there what cells' subprocesses print.
type kernelProcess struct {
	table   *commandTable
	secrets *credentials
	pid     int
	job     Job
	stdio   stdio
	killed  sync.Once

	// status may be read once exit is closed, and tail once drained is.
	exit, drained chan struct{}
	status        string
	tail          []byte
}

func (t *commandTable) startKernel(who *caller, argv []string, dir string, env map[string]string) (*kernelProcess, error) {
	defer startGate.enter().leave()
	plan, err := planLaunch(who, &process.ProcessConfig{Cmd: argv[0], Args: argv[1:], Cwd: &dir, Envs: env})
	if err != nil {
		return nil, err
	}
	p := &kernelProcess{table: t, secrets: who.credentials, exit: make(chan struct{}), drained: make(chan struct{})}
	var forkErr error
	if err = p.stdio.openOnePipe(plan.user, t.null); err == nil {
		p.job, err = t.jobs.Start(func() (int, error) {
			p.pid, forkErr = t.reaper.fork(plan.path, plan.argv, plan.attributes(&p.stdio), p.onExit)
			return p.pid, forkErr
		})
	}
	p.stdio.closeChildEnds()
	if err != nil {
		p.Signal(syscall.SIGKILL)
		p.stdio.close()
		return nil, plan.explain(cmp.Or(forkErr, err))
	}
	t.log.addEvent("info", "started a kernel: "+commandLine(plan.argv, who.credentials.hider()), uint32(p.pid), map[string]string{"user": plan.user.name})
	go func() {
		defer close(p.drained)
		p.stdio.outputs[0].pump(func(data []byte) {
			p.tail = append(p.tail, data...)
			p.tail = slices.Clone(p.tail[max(len(p.tail)-agentapi.MaxCommandOutputBytes, 0):])
		})
	}()
	return p, nil
}

func (p *kernelProcess) onExit(status syscall.WaitStatus) {
	p.status = endOf(status).Status
	close(p.exit)
}

func (p *kernelProcess) Exited() <-chan struct{} { return p.exit }

func (p *kernelProcess) Signal(sig syscall.Signal) {
	select {
	case <-p.exit:
	default:
		if p.pid > 0 {
			_ = syscall.Kill(-p.pid, sig)
		}
	}
}

func (p *kernelProcess) Kill() {
	p.killed.Do(func() {
		// In case the job cannot be signalled.
		p.Signal(syscall.SIGKILL)
		p.releaseJob()
		<-p.exit
		p.stdio.outputs[0].drain()
		<-p.drained
		p.stdio.close()
		p.table.log.addEvent("info", "the kernel ended: "+p.status, uint32(p.pid), nil)
	})
}

func (p *kernelProcess) releaseJob() {
	defer jobGate.enter().leave()
	if err := p.job.Signal(syscall.SIGKILL); err != nil {
		p.table.log.addEvent("error", "could not kill what a kernel had started: "+err.Error(), uint32(p.pid), nil)
	}
	p.job.Release()
}

func (p *kernelProcess) End() (status, output string) {
	return p.status, string(p.secrets.hider().LastOutput(p.tail))
}
