//go:build full

package builds

import (
	"net/http"
	"testing"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestASnapshotIsASourceAndMayThenGo(t *testing.T) {
	t.Parallel()
	sandbox := d.NewSandbox(t, v1.SandboxSpec{})
	d.MustShell(t, sandbox, "echo kept > ~/file")
	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}
	d.Create(t, snapshot)
	template := built(t, d, `source: {snapshot: `+snapshot.Name+`}`)
	d.Delete(t, snapshot, sandbox)
	change(t, d, template, `steps: [{run: "echo more >> ~/file"}]`)
	d.AwaitReady(t, template)
	prints(t, d, from(t, d, template), "cat ~/file", "kept\nmore")
}

func TestAChildIsBuiltAgainWhenItsSourceChanges(t *testing.T) {
	t.Parallel()
	parent := create(t, d, `steps: [{run: "echo one > ~/file"}]`)
	follower := built(t, d, `{source: {template: `+parent.Name+`}, steps: [{run: "cp ~/file ~/copy"}]}`)
	pinned := built(t, d, `{source: {template: `+parent.Name+`}, buildID: `+uuid.NewString()+`}`)
	before := follower.Status.Revision
	change(t, d, parent, `steps: [{run: "echo two > ~/file"}]`)
	d.Await(t, follower, "has followed", func() bool { return follower.Status.Revision != before })
	prints(t, d, from(t, d, follower), "cat ~/copy", "two")
	prints(t, d, from(t, d, pinned), "cat ~/file", "one")
}

func TestNamespacesShareNoCachedStep(t *testing.T) {
	t.Parallel()
	const spec = `steps: [{workdir: /srv/shared}, ` + stamp + `]`
	harness.Must(t, d.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team"}}))
	ours, twin, theirs := built(t, d, spec), built(t, d, spec), &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "team"}, Spec: specOf(t, spec)}
	d.Create(t, theirs)
	if d.AwaitReady(t, theirs); ours.Status.Revision != twin.Status.Revision || ours.Status.Revision == theirs.Status.Revision {
		t.Errorf("one namespace has %s and %s, and another %s", ours.Status.Revision, twin.Status.Revision, theirs.Status.Revision)
	}
}

func TestAChangeEndsTheBuildUnderWay(t *testing.T) {
	t.Parallel()
	template := create(t, d, `steps: [{run: "sleep 1000"}]`)
	d.AwaitCondition(t, template, v1.ConditionReconciling, v1.ReasonBuilding)
	first := template.Status.Build.ID
	change(t, d, template, `steps: [{run: "true"}]`)
	d.AwaitReady(t, template)
	contains(t, d.MustCall(t, http.MethodGet, "/templates/builds/"+first+"/logs", "", http.StatusOK), "superseded")
}

func TestAStepIsHeldToItsTemplatesLimits(t *testing.T) {
	t.Parallel()
	for script, said := range map[string]string{
		"head -c 200M /dev/urandom > ~/big": "xceeded",
		"yes":                               "printed too much",
		"tail /dev/zero":                    "resources.memory",
	} {
		template := create(t, d, `{resources: {disk: 64Mi}, steps: [{run: "`+script+`"}]}`)
		contains(t, d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed), said)
	}
}

func TestABuildThatCannotStartFailsByItsID(t *testing.T) {
	t.Parallel()
	template := create(t, d, `{source: {template: later}, buildID: `+uuid.NewString()+`}`)
	d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonTemplateNotFound)
	contains(t, template.Status.Build, template.Spec.BuildID, `"Failed"`)
	d.Create(t, &v1.Template{ObjectMeta: metav1.ObjectMeta{Name: "later"}, Spec: specOf(t, "{}")})
	d.AwaitReady(t, template)
}

func TestAServiceStartsAgainWithItsSandboxAndNotWithTheDaemon(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{})
	template := built(t, d, `{steps: [`+stamp+`], start: "echo up >> ~/starts; exec sleep 1000", ready: "pgrep -x sleep"}`)
	failed := create(t, d, `steps: [{run: "echo broken; false"}]`)
	d.AwaitCondition(t, failed, v1.ConditionStalled, v1.ReasonBuildFailed)
	sandbox, before := from(t, d, template), template.Status.DeepCopy()
	d.Kill9()
	harness.Must(t, d.Restart(t.Context()))
	prints(t, d, sandbox, "cat ~/starts", "up")
	if again := from(t, d, template); again.Status.TemplateRevision != before.Revision {
		t.Errorf("it had %s, and gives %s", before.Revision, again.Status.TemplateRevision)
	}
	contains(t, d.MustCall(t, http.MethodGet, "/templates/builds/"+failed.Status.Build.ID+"/logs", "", http.StatusOK), "broken")

	d.Patch(t, sandbox, `{"paused": true, "lifecycle": {"pauseMemory": false}}`)
	d.Await(t, sandbox, "is paused", func() bool { return sandbox.Status.Phase == v1.SandboxPaused })
	d.Patch(t, sandbox, `{"paused": false}`)
	d.AwaitReady(t, sandbox)
	prints(t, d, sandbox, "cat ~/starts", "up\nup")
}

func TestACopyThatWouldBeLostIsRefused(t *testing.T) {
	t.Parallel()
	template := create(t, d, `steps: [{copy: {content: a, to: /run/app/conf}}]`)
	contains(t, d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed), "is in memory")
}
