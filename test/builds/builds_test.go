package builds

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var d *harness.Daemon

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "4")
	harness.Main(m, harness.Options{}, &d)
}

// stamp is a step whose result shows whether it was done again.
const stamp = `{run: "head -c 16 /dev/urandom | od -An -tx1 > ~/stamp"}`

// specOf reads a spec as users write it. The source is base unless it says otherwise.
func specOf(t *testing.T, text string) (spec v1.TemplateSpec) {
	t.Helper()
	harness.Must(t, yaml.UnmarshalStrict([]byte(text), &spec))
	if !strings.Contains(text, "source:") {
		spec.Source.Template = "base"
	}
	return spec
}

func create(t *testing.T, d *harness.Daemon, spec string) *v1.Template {
	t.Helper()
	template := &v1.Template{Spec: specOf(t, spec)}
	d.Create(t, template)
	return template
}

func built(t *testing.T, d *harness.Daemon, spec string) *v1.Template {
	t.Helper()
	template := create(t, d, spec)
	d.AwaitReady(t, template)
	return template
}

// change merges YAML into a template's spec.
func change(t *testing.T, d *harness.Daemon, template *v1.Template, spec string) {
	t.Helper()
	text, err := yaml.YAMLToJSON([]byte(spec))
	harness.Must(t, err)
	d.Patch(t, template, string(text))
}

func from(t *testing.T, d *harness.Daemon, template *v1.Template) *v1.Sandbox {
	t.Helper()
	return d.NewSandbox(t, v1.SandboxSpec{Template: template.Name})
}

func prints(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(d.MustShell(t, sandbox, script)); got != want {
		t.Errorf("%s printed %q, not %q", script, got, want)
	}
}

func contains(t *testing.T, text any, parts ...string) {
	t.Helper()
	shown, isText := text.(string)
	if !isText {
		encoded, err := json.Marshal(text)
		harness.Must(t, err)
		shown = string(encoded)
	}
	for _, part := range parts {
		if !strings.Contains(shown, part) {
			t.Errorf("%q is not in %s", part, shown)
		}
	}
}

func awaitWarm(t *testing.T, d *harness.Daemon, template *v1.Template, count int32) {
	t.Helper()
	d.AwaitReady(t, template)
	d.Await(t, template, "has its pool", func() bool { return template.Status.Warm == count })
}
