package state

import (
	"fmt"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func takeSnapshot(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox) *v1.Snapshot {
	t.Helper()
	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}
	d.Create(t, snapshot)
	d.AwaitReady(t, snapshot)
	return snapshot
}

func forkOf(t *testing.T, d *harness.Daemon, snapshot *v1.Snapshot) *v1.Sandbox {
	t.Helper()
	return d.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name})
}

// restoreTo returns why the restore was refused, if it was.
func restoreTo(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, snapshot, request string) string {
	t.Helper()
	d.Patch(t, sandbox, fmt.Sprintf(`{"restore":{"snapshot":%q,"request":%q}}`, snapshot, request))
	d.Await(t, sandbox, "has acted on the restore", func() bool {
		return sandbox.Status.Restore != nil && sandbox.Status.Restore.Restore == *sandbox.Spec.Restore
	})
	return sandbox.Status.Restore.Error
}

func TestAForkHasItsSourcesFilesAndSettingsAfterBothAreGone(t *testing.T) {
	t.Parallel()
	source := shared.NewSandbox(t, v1.SandboxSpec{
		Env: map[string]string{"KEPT": "source", "OWN": "source"}, Network: v1.SandboxNetwork{AllowInternetAccess: new(false)},
		Resources: v1.Resources{Memory: new(resource.MustParse("200Mi"))},
	})
	shared.MustShell(t, source, startTicker+"; echo before >file; sudo rm /usr/bin/yes")
	snapshot := takeSnapshot(t, shared, source)
	prints(t, shared, source, "echo after >file; "+tickerTicks, "ticking")
	if status := snapshot.Status; status.Captured != v1.CapturedDisk || status.SandboxID != source.Status.SandboxID || status.Template != "base" {
		t.Errorf("the snapshot's status is %+v", status)
	}
	shared.Delete(t, source)

	fork := shared.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name, Env: map[string]string{"OWN": "fork"}})
	shared.Delete(t, snapshot)
	grandchild := forkOf(t, shared, takeSnapshot(t, shared, fork))
	shared.Delete(t, fork)
	prints(t, shared, grandchild, `cat file; echo $KEPT $OWN $E2B_TEMPLATE_ID $E2B_SANDBOX_ID; test -e /usr/bin/yes || echo deleted`,
		"before\nsource fork base "+grandchild.Status.SandboxID+"\ndeleted")
	status := grandchild.Status
	if len(status.Lineage) != 2 || status.Lineage[0].Sandbox != fork.Name || status.Lineage[1].Snapshot != snapshot.Name ||
		*status.Network.AllowInternetAccess || status.Resources.Memory.String() != "200Mi" || grandchild.Spec.Template != "" {
		t.Errorf("the status is %+v", status)
	}
}

func TestOneFileCanDeclareASandboxItsSnapshotAndAForkInAnyOrder(t *testing.T) {
	t.Parallel()
	fork := &v1.Sandbox{Spec: v1.SandboxSpec{Snapshot: "any-order"}}
	shared.Create(t, fork)
	says(t, shared.AwaitCondition(t, fork, v1.ConditionStalled, v1.ReasonSnapshotNotFound), "any-order")
	snapshot := &v1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: "any-order"}, Spec: v1.SnapshotSpec{Sandbox: "any-order"}}
	shared.Create(t, snapshot)
	says(t, shared.AwaitCondition(t, snapshot, v1.ConditionStalled, v1.ReasonSandboxNotFound), "any-order")
	shared.Create(t, &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Name: "any-order"}})
	shared.AwaitReady(t, fork)
}

func TestASnapshotAskedForJustBeforeADeletionIsStillTaken(t *testing.T) {
	t.Parallel()
	source := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.MustShell(t, source, "echo last >file")
	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: source.Name}}
	shared.Create(t, snapshot)
	shared.Delete(t, source)
	shared.AwaitReady(t, snapshot)
	prints(t, shared, forkOf(t, shared, snapshot), "cat file", "last")
}

func TestADeletedSnapshotWaitsForAForkThatHasNotStarted(t *testing.T) {
	t.Parallel()
	snapshot := takeSnapshot(t, shared, shared.NewSandbox(t, v1.SandboxSpec{}))
	fork := &v1.Sandbox{Spec: v1.SandboxSpec{Snapshot: snapshot.Name, Resources: v1.Resources{Memory: new(resource.MustParse("16Ti"))}}}
	shared.Create(t, fork)
	shared.AwaitCondition(t, fork, v1.ConditionStalled, v1.ReasonUnsupported)
	harness.Must(t, shared.Client.Delete(t.Context(), snapshot))
	says(t, shared.AwaitCondition(t, snapshot, v1.ConditionReconciling, v1.ReasonInUse), fork.Name)
	shared.Patch(t, fork, `{"resources":null}`)
	shared.AwaitReady(t, fork)
	shared.AwaitGone(t, snapshot)
}

func TestAWarmSnapshotHandsOutForksWithTheirOwnEnv(t *testing.T) {
	t.Parallel()
	source := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.MustShell(t, source, "echo shared >file")
	snapshot := takeSnapshot(t, shared, source)
	shared.Patch(t, snapshot, `{"warm":2}`)
	shared.Await(t, snapshot, "has its pool", func() bool { return snapshot.Status.Warm == 2 })
	for _, own := range []string{"one", "two"} {
		fork := shared.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name, Env: map[string]string{"OWN": own}})
		prints(t, shared, fork, "cat file; echo $OWN | tee file", "shared\n"+own)
		says(t, shared.MustCall(t, http.MethodGet, "/sandboxes/"+fork.Status.SandboxID+"/logs", "", http.StatusOK), "from snapshot "+snapshot.Name+" (warm)")
	}
	shared.Delete(t, snapshot)
}

func TestATemporarySnapshotGoesWithItsLastFork(t *testing.T) {
	t.Parallel()
	snapshot := takeSnapshot(t, shared, shared.NewSandbox(t, v1.SandboxSpec{}))
	fork := forkOf(t, shared, snapshot)
	shared.Patch(t, snapshot, `{"temporary":true}`)
	shared.AwaitReady(t, snapshot)
	shared.Delete(t, fork)
	shared.AwaitGone(t, snapshot)
}

func TestARestorePutsBackAnySnapshotOfTheSandboxOnce(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{Env: map[string]string{"OWN": "kept"}})
	var snapshots []*v1.Snapshot
	for _, text := range []string{"first", "second"} {
		shared.MustShell(t, sandbox, "echo "+text+" >file")
		snapshots = append(snapshots, takeSnapshot(t, shared, sandbox))
	}
	for i, want := range []string{"first", "second", "second"} {
		shared.MustShell(t, sandbox, "touch later")
		if refusal := restoreTo(t, shared, sandbox, snapshots[min(i, 1)].Name, fmt.Sprint(i)); refusal != "" {
			t.Fatal(refusal)
		}
		prints(t, shared, sandbox, "echo $OWN $(ls)  $(cat file)", "kept file "+want)
	}
	shared.MustShell(t, sandbox, "echo since >file")
	declarePause(t, shared, sandbox)
	declareResume(t, shared, sandbox)
	prints(t, shared, sandbox, "cat file", "since")

	declarePause(t, shared, sandbox)
	if refusal := restoreTo(t, shared, sandbox, snapshots[0].Name, "paused"); refusal != "" || sandbox.Status.Pause.Memory {
		t.Errorf("%s: %+v", refusal, sandbox.Status)
	}
	declareResume(t, shared, sandbox)
	prints(t, shared, sandbox, "cat file", "first")
}

func TestARefusedRestoreLosesNothingEvenLater(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.MustShell(t, sandbox, startTicker)
	stranger := takeSnapshot(t, shared, shared.NewSandbox(t, v1.SandboxSpec{}))
	says(t, restoreTo(t, shared, sandbox, stranger.Name, ""), "neither of this sandbox")
	says(t, restoreTo(t, shared, sandbox, "too-late", ""), "does not exist")
	late := &v1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: "too-late"}, Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}
	shared.Create(t, late)
	shared.AwaitReady(t, late)
	shared.Patch(t, sandbox, `{"env":{"ANOTHER":"pass"}}`)
	shared.AwaitReady(t, sandbox)
	prints(t, shared, sandbox, tickerTicks, "ticking")
}

func TestWhatASnapshotCannotBeIsRefusedByName(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{})
	withMemory := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name, Memory: new(true)}}
	shared.Create(t, withMemory)
	says(t, shared.AwaitCondition(t, withMemory, v1.ConditionStalled, v1.ReasonUnsupported), "isolation: VM")

	withMemory.Spec.Sandbox = "another"
	says(t, fmt.Sprint(shared.Client.Update(t.Context(), withMemory)), "sandbox cannot be changed")
	both := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "both"}, Spec: v1.SandboxSpec{Template: "base", Snapshot: "any"}}
	says(t, fmt.Sprint(shared.Client.Create(t.Context(), both)), "a template or from a snapshot")
}
