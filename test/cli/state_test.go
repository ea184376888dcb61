package cli_test

import (
	"context"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
)

func TestPauseResumeAndResizeByName(t *testing.T) {
	t.Parallel()
	name := daemon.NewSandbox(t, v1.SandboxSpec{}).Name
	wantOutput(t, coppice(t, "pause", name), "sandbox/"+name+" paused\n")
	wantOutput(t, coppice(t, "pause", name), "sandbox/"+name+" is already paused\n")
	wantFailure(t, coppice(t, "pause", name, "--disk-only"), "resume it first")
	wantFailure(t, coppice(t, "exec", name, "--", "true"), "coppice resume "+name)
	wantOutput(t, coppice(t, "resume", name), "sandbox/"+name+" resumed\n")
	wantOutput(t, coppice(t, "resume", name), "sandbox/"+name+" is already running\n")

	resize := coppice(t, "resize", name, "--cpu", "500m")
	resize.Env = append(resize.Env, "COPPICE_MEMORY=1Gi")
	wantOutput(t, resize, "sandbox/"+name+" has cpu 500m, memory 1Gi, disk 4Gi, processes 1024\n")
	wantFailure(t, coppice(t, "resize", name), "--memory")
	wantFailure(t, coppice(t, "resize", name, "--disk", "lots"), "disk", "10Gi")
}

func TestExecWakesASandboxThatAllowsIt(t *testing.T) {
	t.Parallel()
	name := daemon.NewSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{AutoResume: true}}).Name
	coppice(t, "pause", name, "--disk-only").Must(t)
	wantOutput(t, coppice(t, "exec", name, "--", "echo", "awake"), "awake\n")
}

func TestExecReachesASandboxWhoseProbeIsPending(t *testing.T) {
	t.Parallel()
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{ReadinessProbe: &v1.Probe{Command: []string{"test", "-e", "/tmp/go"}}}}
	daemon.Create(t, sandbox)
	coppice(t, "exec", sandbox.Name, "--", "touch", "/tmp/go").Must(t)
	daemon.AwaitReady(t, sandbox)
}

func TestSnapshotsForksAndTheirTree(t *testing.T) {
	t.Parallel()
	source := daemon.NewSandbox(t, v1.SandboxSpec{})
	fork := func(args ...string) []string {
		ids := strings.Fields(coppice(t, append([]string{"fork"}, args...)...).Must(t))
		for _, id := range ids {
			t.Cleanup(func() { _, _, _ = daemon.Call(context.Background(), "DELETE", "/sandboxes/"+id, "") })
		}
		return ids
	}
	daemon.MustShell(t, source, "echo clean >note")
	wantOutput(t, coppice(t, "snapshot", source.Name, "clean"), "default/clean:default\n")
	daemon.MustShell(t, source, "echo dirty >note")
	copies, child := fork(source.Name, "--count", "2", "--tag", "trial,b"), fork("clean")[0]
	wantOutput(t, coppice(t, "exec", copies[1], "--", "cat", "note"), "dirty\n")
	wantOutput(t, coppice(t, "exec", child, "--", "cat", "note"), "clean\n")
	if listed := coppice(t, "list", "--tag", "trial").Must(t); strings.Count(listed, "trial,b\n") != 2 || strings.Contains(listed, child) {
		t.Errorf("the list is:\n%s", listed)
	}
	coppice(t, "restore", source.Name, "snapshot/clean").Must(t)
	wantOutput(t, coppice(t, "exec", source.Name, "--", "cat", "note"), "clean\n")
	wantFailure(t, coppice(t, "fork", "nothing"), `no sandbox "nothing"`, `snapshot "nothing" was not found`)

	daemon.Delete(t, source)
	wantOutput(t, coppice(t, "tree", child), "sandbox/"+source.Name+" "+source.Status.SandboxID+" (deleted)\n"+
		"└── snapshot/clean default/clean:default (Disk)\n"+
		"    └── sandbox/"+child+" (Running)\n")
	wantMention(t, coppice(t, "tree").Must(t), "(Disk, temporary)", copies[0]+" (Running, tags trial,b)")
	coppice(t, "delete", "snapshot", "clean", "--wait=false").Must(t)
}

func TestADirectoryGoesFromOneSandboxToAnother(t *testing.T) {
	t.Parallel()
	from, to := daemon.NewSandbox(t, v1.SandboxSpec{}), daemon.NewSandbox(t, v1.SandboxSpec{})
	daemon.MustShell(t, from, "mkdir /tmp/work && echo moved >/tmp/work/note")
	id := strings.TrimSpace(coppice(t, "snapshot", from.Name, "work", "--path", "/tmp/work").Must(t))
	coppice(t, "restore", to.Name, id, "--path", "/tmp/elsewhere").Must(t)
	wantOutput(t, coppice(t, "exec", to.Name, "--", "cat", "/tmp/elsewhere/note"), "moved\n")
	wantFailure(t, coppice(t, "fork", id), "holds one directory")
	coppice(t, "delete", "snapshot", "work").Must(t)
}
