package builds

import (
	"testing"

	"github.com/google/uuid"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestStepsLeaveFilesAndDefaults(t *testing.T) {
	t.Parallel()
	template := create(t, d, `
steps:
  - {run: "mkdir /srv/work && rm /usr/bin/less /usr/local/bin/less; hostname > /srv/builder", user: root}
  - env: {STAGE: "it's \"built\"", KEPT: yes please, PATH: "/opt/bin:$PATH"}
  - user: worker
  - {run: "install -d -o worker -m 750 /var/run/app/sockets && touch /run/app/pid", user: root}
  - workdir: /srv/app
  - copy: {content: "#!/bin/sh\necho hello\n", to: /opt/bin/greet, mode: "0755"}
  - run: "greet > said; sleep 1000 &"
`)
	// It waits for the build.
	sandbox := d.NewSandbox(t, v1.SandboxSpec{Template: template.Name, Env: map[string]string{"STAGE": "own"}})
	prints(t, d, sandbox, `echo $(id -un) $PWD $STAGE $KEPT $(cat said) $(greet) $(stat -c %U /srv/work) $(command -v less) $(pgrep -x sleep)`,
		"worker /srv/app own yes please hello hello root")
	prints(t, d, sandbox, "stat -c '%n %U %a' /run/app/*", "/run/app/sockets worker 750")

	t.Run("a child and a fork have them too", func(t *testing.T) {
		child := built(t, d, `{source: {template: `+template.Name+`}, steps: [{run: "echo $STAGE > more"}]}`)
		prints(t, d, from(t, d, child), "cat said more", "hello\nit's \"built\"")
		snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}
		d.Create(t, snapshot)
		prints(t, d, d.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name}), "echo $(id -un) $PWD $KEPT", "worker /srv/app yes please")
	})
}

func TestRevisions(t *testing.T) {
	t.Parallel()
	template := built(t, d, `steps: [`+stamp+`, {env: {V: one}}]`)
	first := template.Status.Revision
	mark := d.MustShell(t, from(t, d, template), "echo -n $(cat ~/stamp)")
	serves := func(t *testing.T, want string) {
		t.Helper()
		prints(t, d, from(t, d, template), "echo $V $(cat ~/stamp)", want+" "+mark)
	}

	t.Run("an unchanged rebuild gives the same", func(t *testing.T) {
		id := uuid.NewString()
		change(t, d, template, `{buildID: `+id+`, tags: [{name: v1, build: `+id+`}]}`)
		if d.AwaitReady(t, template); template.Status.Revision != first || *template.Status.Build != (v1.BuildStatus{ID: id, Phase: v1.BuildSucceeded}) {
			t.Errorf("it had %s, and has %+v", first, template.Status)
		}
	})
	t.Run("a change keeps the steps before it", func(t *testing.T) {
		change(t, d, template, `{buildID: null, steps: [`+stamp+`, {env: {V: two}}]}`)
		d.AwaitReady(t, template)
		serves(t, "two")
	})
	t.Run("a tag names an earlier one", func(t *testing.T) {
		prints(t, d, d.NewSandbox(t, v1.SandboxSpec{Template: template.Name, Revision: "v1"}), "echo $V", "one")
		unknown := &v1.Sandbox{Spec: v1.SandboxSpec{Template: template.Name, Revision: "v9"}}
		d.Create(t, unknown)
		contains(t, d.AwaitCondition(t, unknown, v1.ConditionStalled, v1.ReasonRevisionNotFound), `"v9"`)
	})
	t.Run("a failed build shows its output, and the last good one serves", func(t *testing.T) {
		change(t, d, template, `steps: [`+stamp+`, {run: "echo out of $((6*7)) >&2; exit 3"}]`)
		contains(t, d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed), "step 2", "3", "out of 42")
		contains(t, template.Status.Build, `"Failed"`, `"step":"2"`, "out of 42")
		serves(t, "two")
	})
	t.Run("rolling back builds nothing", func(t *testing.T) {
		change(t, d, template, `revision: "`+first+`"`)
		if d.AwaitReady(t, template); template.Status.Revision != first || template.Status.Build != nil {
			t.Errorf("it has %+v", template.Status)
		}
		serves(t, "one")
	})
	t.Run("noCache does a step again, and untagged revisions go", func(t *testing.T) {
		change(t, d, template, `{revision: null, keepRevisions: 0, steps: [{noCache: true, `+stamp[1:]+`]}`)
		d.AwaitReady(t, template)
		if again := d.MustShell(t, from(t, d, template), "echo -n $(cat ~/stamp)"); again == mark {
			t.Error("the step came from the cache")
		}
		if kept := template.Status.Revisions; len(kept) != 2 || kept[0].Digest != template.Status.Revision || kept[1].Digest != first {
			t.Errorf("it keeps %+v", kept)
		}
	})
}

func TestWhatCouldNotBeBuiltIsRefusedWhenWritten(t *testing.T) {
	t.Parallel()
	for spec, advice := range map[string]string{
		`steps: [{}]`:                                    "a step is one of",
		`steps: [{run: " "}]`:                            "is empty",
		`steps: [{run: make, workdir: /srv}]`:            "a step of its own",
		`steps: [{run: "a\0b"}]`:                         "NUL",
		`steps: [{env: {"A=B": c}}]`:                     "'='",
		`steps: [{copy: {to: /a}}]`:                      "one of from",
		`steps: [{copy: {content: a, to: /a/}}]`:         "is a folder",
		`{warm: 4, maxWarm: 2}`:                          "below warm",
		`source: {image: nginx, revision: v1}`:           "only for source.template",
		`source: {template: base, pullSecret: registry}`: "only for source.image",
		`source: {packages: ["-o"]}`:                     "packages",
	} {
		template := &v1.Template{Spec: specOf(t, spec)}
		template.Namespace, template.Name = "default", "refused"
		if err := d.Client.Create(t.Context(), template); err == nil {
			t.Errorf("%s was taken", spec)
			harness.Must(t, d.Client.Delete(t.Context(), template))
		} else {
			contains(t, err.Error(), advice)
		}
	}
}
