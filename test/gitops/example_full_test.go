//go:build full

package gitops

import (
	"os"
	"path/filepath"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestTheExampleFleetRunsAndOnlyItsCopiedFilesRebuildIt(t *testing.T) {
	f := newFleet(t)
	// Only there can the API key run commands.
	f.namespace = "default"
	harness.Must(t, os.CopyFS(filepath.Join(f.dir, "fleet"), os.DirFS(harness.Path("examples", "fleet"))))
	f.commit(nil)
	source := f.follow("fleet", v1.GitSourceSpec{Path: "fleet", Prune: true})
	f.push(source, nil)
	f.awaitHealth(source, "NetworkPolicy/workers=Ready Volume/results=Ready Template/worker=Ready Sandbox/worker-1=Ready Sandbox/worker-2=Ready Schedule/report=Ready")
	run := func(name, script string) string {
		sandbox := &v1.Sandbox{ObjectMeta: f.named(name)}
		daemon.AwaitReady(t, sandbox)
		return daemon.MustShell(t, sandbox, script)
	}
	run("worker-1", "touch /results/one")
	f.mentions(run("worker-2", "sh tools/report.sh /results"), "/results holds 1 files")

	template := &v1.Template{ObjectMeta: f.named("worker")}
	f.reread(template)
	first := template.DeepCopy()
	f.push(source, files{"fleet/NOTES": "not copied"})
	if f.reread(template); template.Generation != first.Generation {
		t.Error("a file that no step copies changed the template")
	}

	f.commit(files{"fleet/tools/report.sh": "echo broken; exit 3"})
	if result, err := f.coppice("sync", "--wait", "--timeout=2m").Result(); err != nil || result.ExitCode != 1 {
		t.Errorf("a failed build passed: %s, %v", result, err)
	}
	f.mentions(daemon.AwaitCondition(t, source, v1.ConditionStalled, v1.ReasonObjectsStalled), "Template/worker")

	f.push(source, files{"fleet/tools/report.sh": "echo second"})
	if f.reread(template); template.Status.Revision == first.Status.Revision {
		t.Error("a copied file did not rebuild the template")
	}
	f.push(source, files{"fleet/third.yaml": manifest("Sandbox", "worker-3", "template: worker")})
	f.mentions(run("worker-3", "sh tools/report.sh"), "second")

	daemon.Delete(t, source)
	f.coppice("delete", "coppice,secrets", "-l", v1.GitSourceLabel+"=fleet", "--timeout=2m").Must(t)
	f.wantAbsent(template)
}
