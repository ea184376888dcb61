package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/test/harness"
)

const (
	startWitness = `(setsid sh -c 'echo $$ >/dev/shm/witness; exec sleep 9999' >/dev/null 2>&1 &); until [ -s /dev/shm/witness ]; do sleep 0.01; done`
	witnessLives = `kill -0 "$(cat /dev/shm/witness 2>/dev/null)" 2>/dev/null && echo lives || echo gone`
)

// stateRig is a daemon with no pool, so that every step and every disk is the test's own.
type stateRig struct {
	*harness.Daemon
	made int
}

func newStateRig(t *testing.T) *stateRig {
	t.Parallel()
	d := harness.New(t, harness.Options{Flags: []string{"--log-level", "debug"}})
	d.Patch(t, &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "base"}}, `{"warm":0}`)
	r := &stateRig{Daemon: d}
	r.holdsOnly(t, 0, 0)
	return r
}

// name is chosen here, since a crash may come before the reply that would tell a generated one.
func (r *stateRig) name() metav1.ObjectMeta {
	r.made++
	return metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("object-", r.made)}
}

func (r *stateRig) sandboxWith(t *testing.T, script string) *v1.Sandbox {
	t.Helper()
	sandbox := r.NewSandbox(t, v1.SandboxSpec{})
	r.MustShell(t, sandbox, startWitness+"; "+script)
	return sandbox
}

func (r *stateRig) snapshotOf(t *testing.T, sandbox *v1.Sandbox, path string) *v1.Snapshot {
	t.Helper()
	snapshot := &v1.Snapshot{ObjectMeta: r.name(), Spec: v1.SnapshotSpec{Sandbox: sandbox.Name, Path: path}}
	r.Create(t, snapshot)
	r.AwaitReady(t, snapshot)
	return snapshot
}

func (r *stateRig) prints(t *testing.T, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	if got := strings.Join(strings.Fields(r.MustShell(t, sandbox, script)), " "); got != want {
		t.Errorf("%s\ngot %q, want %q", script, got, want)
	}
}

// patchInto may lose its reply to the crash, and never its write.
func (r *stateRig) patchInto(t *testing.T, object client.Object, spec string) func() {
	return func() {
		_ = r.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`)))
	}
}

func (r *stateRig) disks(parts ...string) string {
	return filepath.Join(append([]string{r.Dir, "host", "disks"}, parts...)...)
}

// holdsOnly reads the disks' file system itself.
func (r *stateRig) holdsOnly(t *testing.T, disks, snapshots int) {
	t.Helper()
	harness.Eventually(t, func() error {
		haveDisks, _ := hostdriver.IDsIn(r.disks())
		haveSnapshots, _ := hostdriver.IDsIn(r.disks("snapshots"))
		drafts, _ := os.ReadDir(r.disks("drafts"))
		if len(haveDisks) != disks || len(haveSnapshots) != snapshots || len(drafts) > 0 {
			return fmt.Errorf("the host has the disks %v, the snapshots %v and the drafts %v", haveDisks, haveSnapshots, drafts)
		}
		return nil
	})
}

// crashEverywhere runs a scenario once to learn its steps, and again for each. The scenario
// passes do what sets its operation off, and what waits for the operation's end.
func (r *stateRig) crashEverywhere(t *testing.T, scenario func(t *testing.T, do func(begin, await func())), except ...string) {
	var steps []string
	t.Run("no crash", func(t *testing.T) {
		scenario(t, func(begin, await func()) { steps = r.StepsOf(t, func() { begin(); await() }) })
	})
	for _, step := range slices.DeleteFunc(steps, func(step string) bool { return slices.Contains(except, step) }) {
		r.holdsOnly(t, 0, 0)
		t.Run(step, func(t *testing.T) {
			scenario(t, func(begin, await func()) { r.CrashAfter(t, step, begin); await() })
		})
	}
	r.holdsOnly(t, 0, 0)
}

func TestACrashInAPauseOrAResumeKeepsTheProcesses(t *testing.T) {
	r := newStateRig(t)
	// A daemon's first pass cannot tell a change of motion from none, and names no step for it.
	afterAdoption := func(t *testing.T, begin func()) func() {
		return func() {
			harness.Eventually(t, func() error {
				metrics, err := r.Metrics(t.Context())
				if err == nil && metrics.Sum("controller_runtime_reconcile_total", "controller=sandbox") == 0 {
					err = errors.New("the sandbox has had no pass")
				}
				return err
			})
			begin()
		}
	}
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		sandbox := r.sandboxWith(t, "true")
		do(afterAdoption(t, r.patchInto(t, sandbox, `{"paused":true}`)), func() { r.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused) })
		r.Patch(t, sandbox, `{"paused":false}`)
		r.AwaitReady(t, sandbox)
		r.prints(t, sandbox, witnessLives, "lives")
	})
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		sandbox := r.sandboxWith(t, "true")
		r.Patch(t, sandbox, `{"paused":true}`)
		r.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
		do(afterAdoption(t, r.patchInto(t, sandbox, `{"paused":false}`)), func() { r.AwaitReady(t, sandbox) })
		r.prints(t, sandbox, witnessLives, "lives")
	})
}

func TestACrashInAPauseWithoutMemoryKeepsTheDisk(t *testing.T) {
	r := newStateRig(t)
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		sandbox := r.sandboxWith(t, "echo kept >file")
		do(r.patchInto(t, sandbox, `{"paused":true,"pause":{"memory":false}}`), func() { r.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused) })
		r.Patch(t, sandbox, `{"paused":false}`)
		r.AwaitReady(t, sandbox)
		r.prints(t, sandbox, "cat file; "+witnessLives, "kept gone")
	})
}

func TestACrashInAStartOnTheSameDiskKeepsIt(t *testing.T) {
	// A daemon that finds the sandbox paused takes these before it serves. The test above crashes there.
	stopSteps := []string{"remove cgroup", "remove socket", "remove link", "detach network"}
	r := newStateRig(t)
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		sandbox := r.sandboxWith(t, "echo kept >file")
		r.Patch(t, sandbox, `{"paused":true,"pause":{"memory":false}}`)
		r.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
		do(r.patchInto(t, sandbox, `{"paused":false}`), func() { r.AwaitReady(t, sandbox) })
		r.prints(t, sandbox, "cat file", "kept")
	}, stopSteps...)
}

func TestACrashInASnapshotOrItsDeletionLeavesOneOrNone(t *testing.T) {
	r := newStateRig(t)
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		source := r.sandboxWith(t, "echo kept >file")
		snapshot := &v1.Snapshot{ObjectMeta: r.name(), Spec: v1.SnapshotSpec{Sandbox: source.Name}}
		do(func() { _ = r.Client.Create(t.Context(), snapshot) }, func() { r.AwaitReady(t, snapshot) })
		r.holdsOnly(t, 1, 1)
		r.prints(t, source, witnessLives, "lives")
		r.prints(t, r.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name}), "cat file", "kept")
		r.Delete(t, snapshot)
	})
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		snapshot := r.snapshotOf(t, r.sandboxWith(t, "echo kept >file"), "")
		fork := r.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name})
		do(func() { _ = r.Client.Delete(t.Context(), snapshot) }, func() { r.AwaitGone(t, snapshot) })
		r.holdsOnly(t, 2, 0)
		r.prints(t, fork, "cat file", "kept")
	})
}

func TestACrashInAForkStartsItOnce(t *testing.T) {
	r := newStateRig(t)
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		snapshot := r.snapshotOf(t, r.sandboxWith(t, "echo kept >file"), "")
		fork := &v1.Sandbox{ObjectMeta: r.name(), Spec: v1.SandboxSpec{Snapshot: snapshot.Name}}
		do(func() { _ = r.Client.Create(t.Context(), fork) }, func() { r.AwaitReady(t, fork) })
		r.holdsOnly(t, 2, 1)
		r.prints(t, fork, "cat file", "kept")
		r.Delete(t, fork, snapshot)
	})
}

func TestACrashInARestoreEndsWithTheSnapshotsFiles(t *testing.T) {
	r := newStateRig(t)
	for _, path := range []string{"", "/home/user/work"} {
		r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
			sandbox := r.sandboxWith(t, "mkdir work; echo before >work/file")
			snapshot := r.snapshotOf(t, sandbox, path)
			r.MustShell(t, sandbox, "echo after >work/file; touch work/later")
			do(r.patchInto(t, sandbox, fmt.Sprintf(`{"restore":{"snapshot":%q}}`, snapshot.Name)), func() {
				r.Await(t, sandbox, "is restored", func() bool { return sandbox.Status.Restore != nil })
				r.AwaitReady(t, sandbox)
			})
			r.prints(t, sandbox, "ls -A work; cat work/file; echo since >work/file", "file before")
			r.Kill9()
			harness.Must(t, r.Restart(t.Context()))
			r.prints(t, sandbox, "cat work/file", "since")
			r.Delete(t, snapshot)
		})
	}
}

func TestACrashInADirectorySnapshotLeavesAWholeOne(t *testing.T) {
	r := newStateRig(t)
	r.crashEverywhere(t, func(t *testing.T, do func(begin, await func())) {
		sandbox := r.sandboxWith(t, "mkdir work; echo kept >work/file")
		snapshot := &v1.Snapshot{ObjectMeta: r.name(), Spec: v1.SnapshotSpec{Sandbox: sandbox.Name, Path: "/home/user/work"}}
		do(func() { _ = r.Client.Create(t.Context(), snapshot) }, func() { r.AwaitReady(t, snapshot) })
		r.holdsOnly(t, 1, 1)
		r.Patch(t, sandbox, fmt.Sprintf(`{"restore":{"snapshot":%q,"path":"/copy"}}`, snapshot.Name))
		r.Await(t, sandbox, "is restored", func() bool { return sandbox.Status.Restore != nil })
		r.prints(t, sandbox, "cat /copy/file", "kept")
		r.Delete(t, snapshot)
	})
}

func (r *stateRig) bytesInUse(t *testing.T) int64 {
	t.Helper()
	dir, err := os.Open(r.disks())
	harness.Must(t, err)
	defer func() { _ = dir.Close() }()
	harness.Must(t, unix.Syncfs(int(dir.Fd())))
	var stats unix.Statfs_t
	harness.Must(t, unix.Statfs(r.disks(), &stats))
	return int64(stats.Blocks-stats.Bfree) * stats.Bsize
}

func orders(items []int) (all [][]int) {
	if len(items) == 1 {
		return [][]int{items}
	}
	for i, first := range items {
		for _, rest := range orders(slices.Delete(slices.Clone(items), i, i+1)) {
			all = append(all, append([]int{first}, rest...))
		}
	}
	return all
}

func TestSurvivorsOfEveryOrderOfDeletionKeepTheirDataAndTheSpaceReturns(t *testing.T) {
	r := newStateRig(t)
	empty := r.bytesInUse(t)
	const write = "head -c 4000000 /dev/urandom >%s; cksum %[1]s >>sums"
	for _, order := range orders([]int{0, 1, 2, 3}) {
		source := r.sandboxWith(t, fmt.Sprintf(write, "first"))
		snapshot := r.snapshotOf(t, source, "")
		fork := r.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name})
		r.MustShell(t, fork, fmt.Sprintf(write, "second"))
		family := []client.Object{source, snapshot, fork, r.snapshotOf(t, fork, "")}
		for gone, doomed := range order {
			r.Delete(t, family[doomed])
			for _, survivor := range order[gone+1:] {
				sandbox, lives := family[survivor].(*v1.Sandbox)
				if !lives {
					sandbox = r.NewSandbox(t, v1.SandboxSpec{Snapshot: family[survivor].GetName()})
				}
				r.prints(t, sandbox, `cksum $(cut -d' ' -f3 sums) | cmp - sums && wc -l <sums`, fmt.Sprint(1+survivor/2))
				if !lives {
					r.Delete(t, sandbox)
				}
			}
		}
	}
	r.holdsOnly(t, 0, 0)
	harness.Eventually(t, func() error {
		if left := r.bytesInUse(t) - empty; left > 3<<20 {
			return fmt.Errorf("%d bytes have not returned", left)
		}
		return nil
	})
}

func TestASnapshotThatANewStoreNeverKnewIsSetAside(t *testing.T) {
	r := newStateRig(t)
	r.snapshotOf(t, r.sandboxWith(t, "echo kept >/home/user/precious"), "")
	harness.Must(t, r.Stop())
	harness.Must(t, os.RemoveAll(filepath.Join(r.Dir, "store")))
	harness.Must(t, r.Restart(t.Context()))
	harness.Eventually(t, func() error {
		if kept, _ := filepath.Glob(r.disks("quarantine", "snapshots", "*", "upper", "home", "user", "precious")); len(kept) != 1 {
			return fmt.Errorf("in quarantine: %q", kept)
		}
		return nil
	})
}

func TestASnapshotOfAFileThatIsBeingAppendedToHasEveryFinishedWrite(t *testing.T) {
	r := newStateRig(t)
	sandbox := r.NewSandbox(t, v1.SandboxSpec{})
	r.MustShell(t, sandbox, `for n in 1 2 3 4; do
		(timeout 120 python3 -c 'import os
log = os.open("log'$n'", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
while True: os.write(log, b".")' >/dev/null 2>&1 &); done; until [ -s log1 -a -s log2 -a -s log3 -a -s log4 ]; do sleep 0.01; done`)
	for range 80 {
		written := r.MustShell(t, sandbox, "for n in 1 2 3 4; do wc -c <log$n; done")
		fork := r.NewSandbox(t, v1.SandboxSpec{Snapshot: r.snapshotOf(t, sandbox, "").Name})
		r.prints(t, fork, fmt.Sprintf(`n=0; for size in $(echo '%s'); do n=$((n+1))
			kept=$(tr -cd . <log$n | wc -c); [ $kept -ge $size ] || echo "log$n has $kept of $size bytes"; done`, written), "")
		r.Delete(t, fork)
	}
}
