//go:build full

package gitops

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestOneBadFileAppliesNothingAndTheLastGoodCommitStaysInForce(t *testing.T) {
	f := newFleet(t)
	good := manifest("Sandbox", "z", "template: base")
	first := f.commit(files{"z.yaml": good, "p.yaml": policy("p")})
	source := f.follow("main", v1.GitSourceSpec{Prune: true})
	daemon.AwaitReady(t, source)
	for want, text := range map[string]string{
		`z.yaml:8: Sandbox/z: unknown field "spec.templte"`:      manifest("Sandbox", "z", "env: {}\ntemplte: base"),
		"z.yaml:8: Sandbox/z: spec.env[DEBUG]":                   manifest("Sandbox", "z", "env:\n  DEBUG: yes"),
		"z.yaml:7: Sandbox/z: spec.template: Forbidden":          manifest("Sandbox", "z", "template: other"),
		"z.yaml:8: Sandbox/z: spec.lifecycle.onTimeout":          manifest("Sandbox", "z", "lifecycle:\n  onTimeout: Explode"),
		"z.yaml:8: NetworkPolicy/z: spec.selector.matchLabels":   manifest("NetworkPolicy", "z", "selector:\n  matchLabels:\negress: {default: Deny}"),
		"z.yaml:7: GitSource/z: spec.url":                        manifest("GitSource", "z", "url: file:///srv/fleet.git"),
		"z.yaml:7: this is not valid YAML":                       manifest("Sandbox", "z", "template: a: b"),
		"z.yaml:5: NetworkPolicy/new: new.yaml declares it too":  policy("new"),
		"z.yaml:6: Sandbox/z: a GitSource writes only in its":    strings.Replace(good, "name: z", "name: z\n  namespace: default", 1),
		"z.yaml:6: Sandbox/z: metadata takes name":               strings.Replace(good, "name: z", "name: z\n  lables: {a: b}", 1),
		"z.yaml:6: Sandbox/z: metadata.labels":                   strings.Replace(good, "name: z", "name: z\n  labels: {a: b c}", 1),
		"z.yaml:2: Namespace/z: a GitSource applies only these":  "apiVersion: v1\nkind: Namespace\nmetadata: {name: z}",
		"z.yaml:2: Sandbox/z: apiVersion must be coppice.dev/v1": strings.Replace(good, "/v1", "/v2", 1),
		"z.yaml:4: Secret/z":                                     "apiVersion: v1\nkind: Secret\nmetadata: {name: z}\nstringData: {a: 7}",
	} {
		f.commit(files{"z.yaml": text, "new.yaml": policy("new")})
		f.refused(source, want)
		f.wantAbsent(&v1.NetworkPolicy{ObjectMeta: f.named("new")})
		if source.Status.Commit != first || source.Status.FetchedCommit == first || source.Status.Healthy != "2/2" {
			t.Errorf("%s: %+v", want, source.Status)
		}
	}
	p := &v1.NetworkPolicy{ObjectMeta: f.named("p")}
	daemon.Patch(t, p, `{"egress": {"default": "Allow"}}`)
	daemon.Await(t, p, "is put back", func() bool { return p.Spec.Egress.Default == "Deny" })

	// A field that cannot be changed takes effect once the object is deleted.
	f.commit(files{"z.yaml": manifest("Sandbox", "z", "command: [sleep, '1000']")})
	f.refused(source, "delete the sandbox and create it again")
	f.coppice("delete", "sandbox/z", "--wait=false").Must(t)
	f.awaitHealth(source, "NetworkPolicy/new=Ready NetworkPolicy/p=Ready Sandbox/z=Ready")
	f.mentions(f.coppice("get", "sandbox/z", "-o", "jsonpath={.spec.command}").Must(t), "sleep")
}

func TestEditsArePutBackButPausesAndSuspendedSourcesStand(t *testing.T) {
	f := newFleet(t)
	f.commit(files{"all.yaml": manifest("Schedule", "s", "cron: '@yearly'\nsandbox: {}") + manifest("Sandbox", "a", "tags: [one]") +
		manifest("Volume", "v", "size: 16Mi") + "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: b}}"})
	source := f.follow("main", v1.GitSourceSpec{})
	daemon.AwaitReady(t, source)
	schedule, sandbox := &v1.Schedule{ObjectMeta: f.named("s")}, &v1.Sandbox{ObjectMeta: f.named("a")}

	// The store would refuse the declared field beside this one.
	daemon.Patch(t, schedule, `{"cron": null, "every": "9h"}`)
	daemon.Await(t, schedule, "is put back", func() bool { return schedule.Spec.Every == nil && schedule.Spec.Cron == "@yearly" })
	f.secret("s", map[string]string{"added": "by hand"})
	secret := &corev1.Secret{ObjectMeta: f.named("s")}
	daemon.Await(t, source, "has put the Secret back", func() bool { f.reread(secret); return len(secret.Data) == 1 && string(secret.Data["a"]) == "b" })
	harness.Must(t, daemon.Client.Patch(t.Context(), sandbox, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": null}}`))))
	daemon.Await(t, sandbox, "has its label", func() bool { return sandbox.Labels[v1.GitSourceLabel] == "main" })

	daemon.Patch(t, &v1.Volume{ObjectMeta: f.named("v")}, `{"size": "32Mi"}`)
	f.mentions(daemon.AwaitCondition(t, source, v1.ConditionStalled, v1.ReasonObjectsStalled), "Volume/v")
	daemon.Patch(t, sandbox, `{"paused": true, "tags": ["two"], "metadata": {"by": "hand"}}`)
	daemon.Await(t, sandbox, "is put back", func() bool { return sandbox.Spec.Tags[0] == "one" && sandbox.Spec.Metadata == nil })
	f.awaitHealth(source, "Secret/s=Ready Volume/v=Stalled Sandbox/a=Resting Schedule/s=Ready")
	f.mentions(source.Status.Objects[1].Message, "cannot be put back", "a volume cannot shrink")

	daemon.Patch(t, source, `{"suspend": true}`)
	daemon.AwaitCondition(t, source, v1.ConditionReady, v1.ReasonSuspended)
	daemon.Delete(t, schedule)
	f.awaitHealth(source, "Secret/s=Ready Volume/v=Ready Sandbox/a=Resting Schedule/s=Pending")
	f.refused(source, "it is suspended")
	f.wantAbsent(schedule)
	daemon.Patch(t, source, `{"suspend": false}`)
	daemon.AwaitReady(t, schedule)
}

func TestPruningTakesOnlyWhatTheSourceMadeAndNeverAllUnasked(t *testing.T) {
	f := newFleet(t)
	f.coppice("apply", "-f", "-").Input(policy("adopted") + strings.Replace(policy("lookalike"), "metadata:", "metadata:\n  labels: {coppice.dev/git-source: main}", 1)).Must(t)
	f.commit(files{"README": "the fleet", "stays.yaml": policy("stays") + manifest("Sandbox", "a", ""),
		"goes.yaml": policy("adopted") + policy("made") + manifest("Volume", "v", "size: 16Mi") + manifest("Snapshot", "s", "sandbox: a")})
	source := f.follow("main", v1.GitSourceSpec{})
	daemon.AwaitReady(t, source)
	f.push(source, files{"goes.yaml": ""})
	f.awaitHealth(source, "NetworkPolicy/adopted=Kept NetworkPolicy/made=Kept NetworkPolicy/stays=Ready Volume/v=Kept Sandbox/a=Ready Snapshot/s=Kept")
	daemon.Patch(t, source, `{"prune": true}`)
	f.awaitHealth(source, "NetworkPolicy/adopted=Kept NetworkPolicy/stays=Ready Volume/v=Kept Sandbox/a=Ready Snapshot/s=Kept")
	volume, snapshot := &v1.Volume{ObjectMeta: f.named("v")}, &v1.Snapshot{ObjectMeta: f.named("s")}
	if f.reread(volume, snapshot); volume.DeletionTimestamp != nil || snapshot.DeletionTimestamp != nil {
		t.Error("files are being pruned")
	}
	daemon.Patch(t, source, `{"pruneData": true}`)
	daemon.AwaitGone(t, volume)
	daemon.AwaitGone(t, snapshot)

	f.commit(files{"stays.yaml": ""})
	f.refused(source, "would prune Sandbox/a, NetworkPolicy/stays", "allowPruneAll")
	f.awaitHealth(source, "NetworkPolicy/adopted=Kept NetworkPolicy/stays=Ready Sandbox/a=Ready")
	daemon.Patch(t, source, `{"allowPruneAll": true}`)
	daemon.AwaitGone(t, &v1.Sandbox{ObjectMeta: f.named("a")})
	daemon.AwaitGone(t, &v1.NetworkPolicy{ObjectMeta: f.named("stays")})
	if got := strings.Fields(f.coppice("get", "netpol", "-o", "name").Must(t)); len(got) != 2 {
		t.Errorf("these are left: %q", got)
	}
}

func TestAnObjectHasOneSourceAndOutlivesIt(t *testing.T) {
	f := newFleet(t)
	f.commit(files{"one/p.yaml": policy("shared"), "two/p.yaml": policy("own") + policy("shared")})
	one := f.follow("one", v1.GitSourceSpec{Path: "one", Prune: true})
	daemon.AwaitReady(t, one)
	two := f.follow("two", v1.GitSourceSpec{Path: "two"})
	f.mentions(daemon.AwaitCondition(t, two, v1.ConditionStalled, v1.ReasonClaimed), "two/p.yaml:13: NetworkPolicy/shared: the GitSource one declares it too")
	f.wantAbsent(&v1.NetworkPolicy{ObjectMeta: f.named("own")})

	shared := &v1.NetworkPolicy{ObjectMeta: f.named("shared")}
	f.reread(shared)
	uid := shared.UID
	daemon.Delete(t, one)
	daemon.AwaitReady(t, two)
	if f.reread(shared); shared.UID != uid || shared.Labels[v1.GitSourceLabel] != "two" || !two.Status.Objects[1].Adopted {
		t.Errorf("got %+v and %+v", shared.ObjectMeta, two.Status.Objects)
	}
}

func TestASandboxThatItsTimeoutDeletesRunsOnceForEachDeclaration(t *testing.T) {
	f := newFleet(t)
	job := func(run string) string {
		return manifest("Sandbox", "job", "env: {RUN: "+run+"}\nlifecycle: {timeout: 2s, onTimeout: Delete}")
	}
	f.commit(files{"job.yaml": job("one"), "stops.yaml": manifest("Sandbox", "stops", "lifecycle: {timeout: 1s}")})
	source := f.follow("main", v1.GitSourceSpec{})
	sandbox := &v1.Sandbox{ObjectMeta: f.named("job")}
	f.awaitHealth(source, "Sandbox/job=Resting Sandbox/stops=Resting")
	daemon.AwaitGone(t, sandbox)
	daemon.Kill9()
	harness.Must(t, daemon.Restart(t.Context()))
	f.push(source, nil)
	f.wantAbsent(sandbox)

	f.commit(files{"job.yaml": job("two")})
	f.coppice("sync").Must(t)
	daemon.Await(t, source, "has run it again", func() bool { return source.Status.Objects[0].UID != "" })
	daemon.AwaitGone(t, sandbox)
}

func TestAKustomizationMayDeclareItsOwnSource(t *testing.T) {
	f := newFleet(t)
	f.commit(files{
		"base/kustomization.yaml": "resources: [p.yaml]", "base/p.yaml": policy("p"),
		"prod/kustomization.yaml": "namePrefix: prod-\nresources: [../base, self.yaml]",
		"prod/self.yaml":          manifest("GitSource", "main", "url: "+f.url+"\npath: prod\nprune: true"),
	})
	source := f.follow("prod-main", v1.GitSourceSpec{Path: "prod"})
	daemon.Await(t, source, "has changed itself", func() bool { return source.Spec.Prune && source.Spec.Interval == nil })
	daemon.AwaitReady(t, source)
	f.awaitHealth(source, "NetworkPolicy/prod-p=Ready GitSource/prod-main=Ready")
	f.commit(files{"base/p.yaml": policy("p") + "  bandwith: 1M\n"})
	f.refused(source, "base/p.yaml:9: NetworkPolicy/prod-p")
	f.commit(files{"base/p.yaml": policy("p"), "base/kustomization.yaml": "namespace: default\nresources: [p.yaml]"})
	f.refused(source, "only in its own namespace")
	f.commit(files{"prod/kustomization.yaml": "namePrefix: prod-\nresources: [self.yaml]"})
	f.refused(source, "would prune NetworkPolicy/prod-p")
}
