package manifests_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"coppice.dev/coppice/internal/manifests"
)

func TestMain(m *testing.M) {
	if os.Args[0] == manifests.ChildName {
		os.Exit(manifests.Child())
	}
	os.Exit(m.Run())
}

type files map[string]string

func sandbox(name string) string {
	return "apiVersion: coppice.dev/v1\nkind: Sandbox\nmetadata:\n  name: " + name + "\nspec:\n  env:\n    A: b\n  tags:\n  - one\n  - two\n"
}

const copier = "apiVersion: coppice.dev/v1\nkind: Template\nmetadata: {name: t}\nspec:\n  steps:\n  - run: make\n  - copy: {from: app, to: /app}\n"

func read(t *testing.T, folder string, content files) ([]*manifests.Object, error) {
	commit := fstest.MapFS{}
	for name, text := range content {
		commit[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return manifests.Read(t.Context(), commit, folder, func(context.Context, string, io.Reader) error { return nil })
}

func mustRead(t *testing.T, folder string, content files) []*manifests.Object {
	t.Helper()
	objects, err := read(t, folder, content)
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func wantStart(t *testing.T, err error, want string) {
	t.Helper()
	if _, isMistake := errors.AsType[*manifests.Error](err); !isMistake || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want a mistake that starts %q", err, want)
	}
}

func TestAFileGivesTheSameObjectsAndLinesHoweverItWasSaved(t *testing.T) {
	plain := "# two\n---\n" + sandbox("a") + "--- # next\n\n---\n" + sandbox("b")
	want := ""
	for _, text := range []string{
		plain, "\ufeff" + plain, strings.ReplaceAll(plain, "\n", " \r\n"), strings.TrimSpace(plain), plain + "---\n",
		strings.ReplaceAll(plain, "\n", "\r"), strings.ReplaceAll(plain, "---\n", "---\n\ufeff"), strings.ReplaceAll(plain, "--- #", "---#"),
		"\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
	} {
		objects := mustRead(t, ".", files{"sub/Two.YML": text, ".github/ci.yml": "on: push", "README.md": "apiVersion", "empty.yaml": "# none"})
		got, _ := json.Marshal([]any{len(objects), objects[0].Object, objects[1].Object})
		if want == "" {
			want = string(got)
		} else if string(got) != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
		for field, line := range map[string]int{"spec.env[A]": 22, "spec.tags[1]": 25, "spec.missing": 20, "": 16} {
			wantStart(t, objects[1].Errorf(field, "no"), fmt.Sprintf("sub/Two.YML:%d: Sandbox/b: no", line))
		}
	}
}

func TestAMistakeNamesItsFileAndLine(t *testing.T) {
	aliases := "apiVersion: v1\na0: &a0 " + strings.Repeat("x", 1000) + "\n"
	for i := range 30 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	kustomized := func(text string) files { return files{"kustomization.yaml": text, "a.yaml": sandbox("a")} }
	for want, content := range map[string]files{
		"a.yaml:14: this is not valid YAML":             {"a.yaml": sandbox("a") + "---\napiVersion: v1\nkind: Secret\nmetadata: a: b\n"},
		`a.yaml:11: "apiVersion" is already set on`:     {"a.yaml": sandbox("a") + sandbox("b")},
		"a.yaml:1: more follows":                        {"a.yaml": sandbox("a") + "...\n" + sandbox("b")},
		"b.yaml:1: more follows":                        {"b.yaml": "  apiVersion: v1\n  kind: Secret\n  metadata: {name: a}\n" + sandbox("b")},
		"a.json:1: more follows":                        {"a.json": strings.Repeat(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}`+"\n", 2)},
		"b.yaml:1: this is not an object":               {"a.yaml": sandbox("a"), "b.yaml": "colour: red"},
		"a.yaml:4: the Sandbox needs metadata.name":     {"a.yaml": sandbox("7")},
		"a.yaml:5: the Secret needs metadata.name":      {"a.yaml": "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: a}}\n- {apiVersion: v1, kind: Secret}"},
		"a.yaml: it is larger than the limit":           {"a.yaml": sandbox("a") + strings.Repeat("#\n", 1<<19)},
		"a.yaml:2: the manifests are over the limit":    {"a.yaml": aliases},
		".: it declares 501 objects":                    {"a.yaml": strings.Repeat("---\n"+sandbox("a"), 501)},
		"t.yaml:7: Template/t: spec.steps[1].copy.from": {"t.yaml": copier},
		"app/b.yaml:2: this is not valid YAML":          {"t.yaml": copier, "app/b.yaml": "apiVersion: v1\nkind: a: b"},
		"sub/kustomization.yaml: a kustomization count": {"sub/kustomization.yaml": "resources: []"},
		"kustomization.yaml:3: this is remote":          kustomized("resources:\n- a.yaml\n- http://127.0.0.1:1/b.yaml"),
		"kustomization.yaml:2: this is remote":          kustomized("resources:\n- ../a.yaml"),
		"kustomization.yaml:4: this is remote":          kustomized("resources: [a.yaml]\npatches:\n- target: {}\n  path: /a.yaml"),
		"kustomization.yaml:1: b.yaml: file does not":   kustomized("resources: [b.yaml]"),
		"kustomization.yaml:2: transformers is not":     kustomized("resources: [a.yaml]\ntransformers: [a.yaml]"),
		"kustomization.yaml:2: invalid Kustomization":   kustomized("resources: [a.yaml]\nnamePrefx: x"),
		"kustomization.yaml: kustomize refuses it":      kustomized("resources: [a.yaml, .]"),
	} {
		_, err := read(t, ".", content)
		wantStart(t, err, want)
	}
	_, err := read(t, "gone", files{"a.yaml": sandbox("a")})
	wantStart(t, err, "gone: the commit has no such folder")
}

func TestAnUploadFollowsJustItsFilesWhichNeedNotBeManifests(t *testing.T) {
	content := files{"f/t.yaml": copier, "f/app/package.json": "{}", "f/app/page.yaml": "{{ broken", "f/notes": "one"}
	key := func() string { return mustRead(t, "f", content)[0].Uploads[0] }
	first := key()
	if content["f/notes"] = "two"; key() != first {
		t.Error("another file changed the upload")
	}
	if content["f/app/package.json"] = "[]"; key() == first {
		t.Error("a copied file left the upload as it was")
	}
}

func TestAnOverlayIsBuiltAndItsObjectsAreTracedToTheirFiles(t *testing.T) {
	objects := mustRead(t, "prod", files{
		"base/kustomization.yaml": "resources: [my sandbox.yaml, t.yaml]", "base/my sandbox.yaml": "\ufeff" + sandbox("a"), "base/t.yaml": copier, "base/app": "x",
		"prod/kustomization.yaml": "resources: [../base]\r\nnamePrefix: prod-\r\ncommonLabels: {stage: prod}\r\npatches: [{path: p.yaml}]\r\n" +
			"secretGenerator: [{name: s, files: [k=key.txt], options: {disableNameSuffixHash: true}}]",
		"prod/p.yaml":  "apiVersion: coppice.dev/v1\nkind: Sandbox\nmetadata: {name: a}\nspec:\n  env:\n    B: c",
		"prod/key.txt": "v",
	})
	if len(objects) != 3 || len(objects[1].Uploads) != 1 {
		t.Fatalf("got %+v", objects)
	}
	got, _ := json.Marshal([]any{objects[0].GetName(), objects[0].GetLabels(), len(objects[0].GetAnnotations()), objects[0].Object["spec"], objects[2].Object["data"]})
	if want := `["prod-a",{"stage":"prod"},0,{"env":{"A":"b","B":"c"},"tags":["one","two"]},{"k":"dg=="}]`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	wantStart(t, objects[0].Errorf("spec.env[A]", ""), "base/my sandbox.yaml:7:")
	wantStart(t, objects[0].Errorf("spec.env[B]", ""), "prod/p.yaml:6:")
	wantStart(t, objects[2].Errorf("data", ""), "prod/kustomization.yaml:1:")
}

func TestARenamedObjectKeepsItsReferrers(t *testing.T) {
	object := func(kind, name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: coppice.dev/v1, kind: %s, metadata: {name: %s}, spec: %s}\n", kind, name, spec)
	}
	objects := mustRead(t, "prod", files{
		"base/kustomization.yaml": "resources: [all.yaml]\nsecretGenerator: [{name: login, literals: [k=v]}]",
		"base/all.yaml": object("Template", "t", "{source: {image: app, pullSecret: login}}") + object("Volume", "v", "{source: {template: base}}") +
			object("Schedule", "s", "{sandbox: {template: t, volumes: [{name: v}, {name: other}]}}"),
		"prod/kustomization.yaml": "resources: [../base]\nnamePrefix: prod-",
	})
	got, _ := json.Marshal([]any{objects[0].Object["spec"], objects[1].Object["spec"], objects[2].Object["spec"]})
	want := `[{"source":{"image":"app","pullSecret":"` + objects[3].GetName() + `"}},{"source":{"template":"base"}},` +
		`{"sandbox":{"template":"prod-t","volumes":[{"name":"prod-v"},{"name":"other"}]}}]`
	if string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
