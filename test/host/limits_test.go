//go:build linux

package host

import (
	"context"
	"fmt"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func holdMemory(mebibytes int) string {
	return fmt.Sprintf(`python3 -c 'held = b"x" * (%d << 20)'`, mebibytes)
}

func writeFile(mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/urandom of=~/big bs=1M count=%d conv=fsync", mebibytes)
}

func TestRunningOutOfMemoryEndsOnlyTheCommand(t *testing.T) {
	t.Parallel()
	sandbox := inhabit(t, shared, shared.NewSandbox(t, v1.SandboxSpec{Resources: v1.Resources{Memory: quantity("64Mi")}}))
	fails(t, shared, sandbox.Sandbox, holdMemory(256))
	sandbox.requireUntouched(t, shared)
	// Root may lower its score, though not below the agent's.
	fails(t, shared, sandbox.Sandbox, `sudo sh -c 'echo -1000 >/proc/self/oom_score_adj'`)
	// No process's death gives this memory back.
	contains(t, fails(t, shared, sandbox.Sandbox, "head -c 128M /dev/zero >/dev/shm/big"), "No space left")
	fails(t, shared, sandbox.Sandbox, holdMemory(256))
	sandbox.requireUntouched(t, shared)
}

func TestAForkBombHarmsOnlyItsOwnCommand(t *testing.T) {
	t.Parallel()
	sandbox := inhabit(t, shared, shared.NewSandbox(t, v1.SandboxSpec{Resources: v1.Resources{Processes: new(int32(64)), CPU: quantity("500m")}}))
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	go func() {
		_, _ = shared.Shell(ctx, sandbox.Sandbox, `exec python3 -c '
import os, time
while time.process_time() < 60:
    try:
        os.fork()
    except OSError:
        open("refused", "w").close()
        time.sleep(0.05)'`)
	}()
	await := func(script string) {
		harness.Eventually(t, func() error {
			if result, err := shared.Shell(t.Context(), sandbox.Sandbox, script); err != nil || result.ExitCode != 0 {
				return fmt.Errorf("`%s`: %v, %s", script, err, result)
			}
			return nil
		})
	}
	await("test -e refused")
	sandbox.requireUntouched(t, shared)
	kill()
	await("! pgrep -x python3")
	sandbox.requireUntouched(t, shared)
}

func TestAFullDiskRefusesWritesAndStillTakesCommands(t *testing.T) {
	t.Parallel()
	sandbox := inhabit(t, shared, shared.NewSandbox(t, v1.SandboxSpec{Resources: v1.Resources{Disk: quantity("32Mi")}}))
	contains(t, fails(t, shared, sandbox.Sandbox, writeFile(64)), "quota exceeded")
	sandbox.requireUntouched(t, shared)

	installationOf(t, shared).killAll(t, sandbox.Status.Instance)
	sandbox.awaitRestart(t, shared, 1)

	patch(t, shared, sandbox.Sandbox, `{"resources":{"disk":"256Mi"}}`)
	must(t, shared.WaitReady(t.Context(), sandbox.Sandbox))
	shared.MustShell(t, sandbox.Sandbox, writeFile(64))
}

func TestAChangedSpecReachesTheRunningSandbox(t *testing.T) {
	t.Parallel()
	sandbox := inhabit(t, shared, shared.NewSandbox(t, v1.SandboxSpec{
		Env: map[string]string{"OLD": "1"}, Resources: v1.Resources{Memory: quantity("64Mi")},
	}))
	patch(t, shared, sandbox.Sandbox, `{"env":{"OLD":null,"NEW":"a 'b'\n$c"},"resources":{"memory":"256Mi"}}`)
	must(t, shared.WaitReady(t.Context(), sandbox.Sandbox))
	prints(t, shared, sandbox.Sandbox, `echo "${OLD-gone} $NEW"`, "gone a 'b'\n$c")
	shared.MustShell(t, sandbox.Sandbox, holdMemory(128))
	if memory := sandbox.Status.Resources.Memory.String(); memory != "256Mi" {
		t.Errorf("status has %s of memory", memory)
	}
	sandbox.requireUntouched(t, shared)
}

func TestAMemoryLimitBelowWhatIsInUseKillsNothing(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.MustShell(t, sandbox, `mkfifo held; python3 -c 'import time; held = b"x" * (96 << 20); open("held", "w").close(); time.sleep(600)' >/dev/null 2>&1 & cat held`)
	patch(t, shared, sandbox, `{"resources":{"memory":"32Mi"}}`)
	contains(t, awaitCondition(t, shared, sandbox, v1.ConditionReconciling, v1.ReasonHostError), "more memory is in use")
	shared.MustShell(t, sandbox, "pkill -x python3")
	harness.Eventually(t, func() error {
		if err := shared.Refresh(t.Context(), sandbox); err != nil || sandbox.Status.Resources.Memory.String() == "32Mi" {
			return err
		}
		return fmt.Errorf("status is %+v", sandbox.Status)
	})
}

func TestARefusedChangeOfLimitsChangesNone(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Resources: v1.Resources{Memory: quantity("256Mi")}})
	shared.MustShell(t, sandbox, "head -c 80M /dev/zero >/dev/shm/held")
	patch(t, shared, sandbox, `{"resources":{"memory":"128Mi"}}`)
	contains(t, awaitCondition(t, shared, sandbox, v1.ConditionReconciling, v1.ReasonHostError), "/dev/shm")
	shared.MustShell(t, sandbox, holdMemory(100))
}

func TestSharedMemoryGoesWithTheProcessThatItKilled(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Resources: v1.Resources{Memory: quantity("64Mi")}})
	fails(t, shared, sandbox, `python3 -c '
import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
ctypes.memset(libc.shmat(libc.shmget(0, 256 << 20, 0o1600), None, 0), 1, 256 << 20)'`)
	shared.MustShell(t, sandbox, holdMemory(32))
}

func TestSocketBuffersHaveALimit(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Resources: v1.Resources{Memory: quantity("64Mi")}})
	// Each connection could hold megabytes that nobody reads.
	prints(t, shared, sandbox, `python3 -c '
import contextlib, socket
server, held, sent = socket.create_server(("127.0.0.1", 0), backlog=200), [], 0
for _ in range(100):
    held.append(socket.create_connection(server.getsockname()))
    held[-1].setblocking(False)
    with contextlib.suppress(BlockingIOError):
        for _ in range(200):
            sent += held[-1].send(bytes(1 << 16))
print(sent < 96 << 20 or sent)'`, "True")
}

func TestASandboxSeesNothingOfTheOthersDisks(t *testing.T) {
	t.Parallel()
	prints(t, shared, shared.NewSandbox(t, v1.SandboxSpec{}), "sudo find /sys/fs/btrfs /sys/devices/virtual/block -mindepth 1 | wc -l", "0")
}
