//go:build full

package dockerfile_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"coppice.dev/coppice/test/harness"
)

func TestRebuildsUseTheCacheAndRollBack(t *testing.T) {
	p := newProject(t, map[string]string{"version": "1", "Dockerfile": "FROM base\nRUN echo ran-$((1+1))\nCOPY version /\n"})
	build := func(args ...string) string {
		return p.coppice(append([]string{"template", "build"}, args...)...).Must(t)
	}
	p.mentions(build("my_app", "--tag", "v1,default"), "ran-2")
	p.mentions(p.fails("template", "rollback", "my_app").Stderr, "no earlier revision")
	p.write("version", "2")
	log := build("my_app")
	if strings.Contains(log, "ran-2") {
		t.Errorf("an unchanged step ran again:\n%s", log)
	}
	name, _, _ := strings.Cut(log[strings.LastIndex(log, "template/")+len("template/"):], " ")
	p.inSandbox(name, "cat /version", "2")

	rows := strings.Split(p.coppice("template", "revisions", "my_app").Must(t), "\n")
	newest, oldest := strings.Fields(rows[1]), strings.Fields(rows[2])
	p.mentions(fmt.Sprintln(newest[1], newest[3], oldest[1], oldest[3]), "yes default no v1")
	p.mentions(p.coppice("template", "logs", "my_app", oldest[4]).Must(t), "ran-2")
	for _, each := range [][2]string{{"", "1"}, {"--undo", "2"}, {"v1", "1"}, {newest[0], "2"}} {
		p.coppice(append([]string{"template", "rollback", "my_app"}, strings.Fields(each[0])...)...).Must(t)
		p.inSandbox(name, "cat /version", each[1])
	}
	p.mentions(p.fails("template", "rollback", "my_app", "v9").Stderr, "names no single revision")

	p.coppice("template", "build", "child", "-f", "-").Input("FROM my_app:v1\nRUN cp /version /inherited").Must(t)
	p.inSandbox("child", "cat /inherited", "1")
	p.mentions(build("my_app", "--no-cache"), "ran-2")
}

func TestFailedBuildNamesItsLineAndLeavesTheLastOneServing(t *testing.T) {
	p := newProject(t, map[string]string{"Dockerfile": "FROM base\nRUN touch /good\n"})
	p.coppice("template", "build", "fragile").Must(t)
	for text, want := range map[string][2]string{
		"\n# why\nRUN echo no $((6*7)) >&2; exit 3":           {"no 42", "Dockerfile:4: "},
		"CMD echo no $((6*7)); exit 4\nHEALTHCHECK CMD false": {"no 42", "exit status 4"},
		"COPY <<E /etc\nE": {"", "is a folder"},
	} {
		p.write("Dockerfile", "FROM base\n"+text)
		result := p.fails("template", "build", "fragile", "--warm", "0")
		p.mentions(result.Stdout, want[0])
		p.mentions(result.Stderr, want[1])
		p.mentions(p.coppice("template", "logs", "fragile").Must(t), want[0])
	}
	p.inSandbox("fragile", "ls /good", "/good\n")
	p.mentions(p.fails("template", "logs", "absent").Stderr, "no build of a template")
	p.mentions(p.fails("template", "revisions", "absent").Stderr, "no template")
}

func TestNothingOutsideTheContextIsUploaded(t *testing.T) {
	p := newProject(t, map[string]string{"outside/key": "secret", "app/kept": "", "app/dropped": "", "app/.dockerignore": "kept", "f.dockerignore": "dropped"})
	harness.Must(t, os.Symlink("../outside", p.dir+"/app/link"))
	for _, source := range []string{"../outside", "link", "link/key", "l*/*"} {
		p.write("f", "FROM base\nCOPY "+source+" /")
		p.mentions(p.fails("template", "build", "bounded", "app", "-f", "f").Stderr, "f:2: COPY: ")
	}
	p.write("f", "FROM base\nCOPY . /app")
	p.coppice("template", "build", "bounded", "app", "-f", "f").Must(t)
	p.inSandbox("bounded", "ls /app; readlink /app/link", "kept\nlink\n../outside\n")
}

func TestApplyFindsFilesForEachKindOfManifestAndUploadsNothingInADryRun(t *testing.T) {
	const manifest = "apiVersion: coppice.dev/v1\nkind: Template\nmetadata: {name: kinds}\nspec: {source: {template: base}, steps: [copy: {from: f, to: f}]}\n"
	p := newProject(t, map[string]string{"f": "stdin", "k/f": "kustomized", "k/sub/t.yaml": manifest, "k/kustomization.yaml": "resources: [sub/t.yaml]", "bad.yaml": "{"})
	key := p.coppice("apply", "-k", "k", "--dry-run=server", "-o", "jsonpath={.spec.steps[0].copy.upload}").Must(t)
	_, body, err := daemon.Call(t.Context(), http.MethodGet, "/templates/uploads/"+key, "")
	harness.Must(t, err)
	p.mentions(string(body), `"present":false`)

	p.coppice("apply", "-k", "k").Must(t)
	p.ready("kinds")
	p.inSandbox("kinds", "cat f", "kustomized")
	result, err := p.coppice("apply", "-f", "-", "-f", "bad.yaml").Input(manifest).Result()
	if err != nil || result.ExitCode != 1 || !strings.Contains(result.Stderr, "bad.yaml") {
		t.Fatalf("a bad file beside a good one: %v\n%s", err, result)
	}
	p.ready("kinds")
	p.inSandbox("kinds", "cat f", "stdin")

	p.mentions(p.fails("apply", "-f", "k/sub/t.yaml").Stderr, `spec.steps[0].copy.from: "f" matches no file`)
	p.mentions(p.fails("apply", "-k", "k", "-n", "other").Stderr, "API key's namespace")
}

func TestApplyUploadsWhatCopyStepsNameBesideTheManifest(t *testing.T) {
	p := newProject(t, map[string]string{"fleet/conf/a.ini": "one\n", "fleet/app.yaml": `
apiVersion: coppice.dev/v1
kind: Template
metadata: {name: applied}
spec:
  source: {template: base}
  steps:
    - copy: {from: conf/*.ini, to: conf}
`})
	for _, content := range []string{"one\n", "two\n"} {
		p.write("fleet/conf/a.ini", content)
		p.coppice("apply", "-f", "fleet/app.yaml").Must(t)
		p.ready("applied")
		p.inSandbox("applied", "cat conf/a.ini", content)
	}
	p.mentions(p.coppice("apply", "-f", "fleet/app.yaml").Must(t), "unchanged")
	p.mentions(p.coppice("template", "logs", "applied").Must(t), "COPY conf/*.ini conf")
}
