package store

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

var inDefault = client.InNamespace("default")

func manifest(namespace, name, spec string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"coppice.dev/v1","kind":"Sandbox","metadata":{"namespace":%q,"name":%q},"spec":%s}`, namespace, name, spec)
}

func (f *fixture) apply(namespace, name, spec string) error {
	return f.client.Patch(f.ctx, sandbox(namespace, name), client.RawPatch(types.ApplyPatchType, manifest(namespace, name, spec)), client.FieldOwner("test"))
}

// writeEveryWay gives a sandbox this spec by each means that the API has.
func (f *fixture) writeEveryWay(name, spec string) map[string]error {
	f.Helper()
	parse := func(name string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		f.must(object.UnmarshalJSON(manifest("default", name, spec)))
		return object
	}
	updated, patched := sandbox("default", name+"-update"), sandbox("default", name+"-patch")
	f.create(updated, patched)
	replacement := parse(updated.Name)
	replacement.SetResourceVersion(updated.ResourceVersion)
	return map[string]error{
		"create": f.client.Create(f.ctx, parse(name+"-create"), client.FieldValidation(metav1.FieldValidationIgnore)),
		"update": f.client.Update(f.ctx, replacement),
		"patch":  f.merge(patched, `{"spec":`+spec+`}`),
		"apply":  f.apply("default", name+"-apply", spec),
	}
}

func entries(field string, count, bytes int) string {
	values := map[string]string{}
	for i := range count {
		key := fmt.Sprintf("K%03d", i)
		values[key] = strings.Repeat("<", bytes/count-len(key)) // six bytes each in JSON
	}
	values["K000"] += strings.Repeat("x", bytes%count)
	spec, _ := json.Marshal(map[string]any{field: values})
	return string(spec)
}

func TestBadSpecsAreRefusedWithTheFixForEveryWriter(t *testing.T) {
	f := newFixture(t)
	logged.take()
	for i, c := range [][]string{
		{`{"resources":{"memory":"512MB"}}`, "spec.resources.memory", `"512MB"`, "write 512Mi"},
		{`{"resources":{"memory":"512m"}}`, "thousandths", "write 512Mi"},
		{`{"resources":{"memory":"1 GiB"}}`, `"1 GiB"`, "write 1Gi"},
		{`{"resources":{"memory":512}}`, "counts bytes", "512Mi"},
		{`{"resources":{"memory":"-1Gi"}}`, "between 32Mi and 16Ti"},
		{`{"resources":{"memory":"1e999999999"}}`, "between 32Mi and 16Ti"},
		{`{"resources":{"memory":1e300}}`, "between 32Mi and 16Ti"},
		{`{"resources":{"disk":0}}`, "spec.resources.disk", "between 16Mi and 64Ti"},
		{`{"resources":{"disk":"65Ti"}}`, "between 16Mi and 64Ti"},
		{`{"resources":{"cpu":"1e-999999999"}}`, "between 10m and 1024"},
		{`{"resources":{"cpu":0.001}}`, "between 10m and 1024"},
		{`{"resources":{"cpu":"two"}}`, "spec.resources.cpu", "not a quantity", "500m"},
		{`{"resources":{"cpu":true}}`, "spec.resources.cpu", "not a quantity"},
		{`{"resources":{"processes":4294967312}}`, "spec.resources.processes"},
		{`{"lifecycle":{"timeout":300}}`, "spec.lifecycle.timeout", "write 300s"},
		{`{"lifecycle":{"timeout":"300"}}`, "write 300s"},
		{`{"lifecycle":{"timeout":"1d"}}`, "write 24h"},
		{`{"lifecycle":{"timeout":0}}`, "more than 0"},
		{`{"lifecycle":{"timeout":"-5m"}}`, "more than 0"},
		{`{"lifecycle":{"timeout":"900000h"}}`, "100 years"},
		{`{"lifecycle":{"timeout":"9999999999h"}}`, "100 years"},
		{`{"lifecycle":{"timeout":""}}`, "such as 90s"},
		{`{"lifecycle":{"onTimeout":"Sleep"}}`, "onTimeout", `"Sleep"`},
		{`{"env":{"":"x"}}`, "spec.env", "cannot be empty"},
		{`{"env":{"A=B":"x"}}`, `"A=B"`, "'='"},
		{`{"env":{"A\u0000":"x"}}`, "NUL"},
		{`{"env":{"A":"x\u0000"}}`, "spec.env[A]", "NUL"},
		{`{"env":{"PORT":8080}}`, "PORT", "string"},
		{entries("env", v1.MaxEnvEntries+1, 4096), "spec.env", "limit is 256"},
		{entries("env", 2, v1.MaxEnvBytes+1), "spec.env", "limit is 122880"},
		{entries("metadata", v1.MaxMetadataEntries+1, 4096), "spec.metadata", "limit is 64"},
		{entries("metadata", 2, v1.MaxMetadataBytes+1), "spec.metadata", "limit is 32768"},
		{`{"frozen":true}`, "spec.frozen"},
		{`{"mounts":[]}`, "spec.mounts"},
		{`{"pause":{"memory":false}}`, "spec.pause", "paused: true"},
		{`{"tags":["a,b"]}`, "spec.tags[0]", "comma"},
		{`{"lifecycle":{"idleTimeout":600}}`, "spec.lifecycle.idleTimeout", "write 600s"},
		{`{"lifecycle":{"pausedRetention":"30d"}}`, "spec.lifecycle.pausedRetention", "write 720h"},
		{`{"resources":{"memroy":"1Gi"}}`, "spec.resources.memroy"},
	} {
		for way, err := range f.writeEveryWay(fmt.Sprint("bad-", i), c[0]) {
			for _, fragment := range c[1:] {
				if err == nil || !strings.Contains(err.Error(), fragment) {
					t.Errorf("%s of %.60s: got %.300v, want %q", way, c[0], err, fragment)
				}
			}
		}
	}
	if text := logged.take(); text != "" {
		t.Errorf("a client's mistake was logged as the server's:\n%s", text)
	}
}

func TestSpecsAtTheLimitsAreAcceptedFromEveryWriter(t *testing.T) {
	f := newFixture(t)
	for i, spec := range []string{
		`{"resources":{"cpu":0.5,"memory":1073741824,"disk":"1.5Gi"}}`,
		`{"resources":{"cpu":"10m","memory":"32Mi","disk":"16Mi"}}`,
		`{"resources":{"cpu":1024,"memory":"16Ti","disk":"64Ti"}}`,
		`{"lifecycle":{"timeout":"876600h"},"env":{"odd name.é":"a=b\n$c"}}`,
		entries("env", v1.MaxEnvEntries, v1.MaxEnvBytes),
		entries("metadata", v1.MaxMetadataEntries, v1.MaxMetadataBytes),
	} {
		for way, err := range f.writeEveryWay(fmt.Sprint("good-", i), spec) {
			if err != nil {
				t.Errorf("%s of %.60s: %.300v", way, spec, err)
			}
		}
	}
	if box := sandbox("default", "good-0-apply"); !f.exists(box) || box.Spec.Resources.CPU.MilliValue() != 500 {
		t.Errorf("cpu: 0.5 became %v", box.Spec.Resources.CPU)
	}
}

func TestTemplatesGetTheSameRules(t *testing.T) {
	f := newFixture(t)
	template := &v1.Template{ObjectMeta: named("default", "small"), Spec: v1.TemplateSpec{Source: v1.TemplateSource{Template: "base"}}}
	f.create(template)
	if !slices.Contains(template.Finalizers, v1.Finalizer) {
		t.Errorf("finalizers: %v", template.Finalizers)
	}
	f.refused(f.merge(template, `{"spec":{"resources":{"disk":"2GB"}}}`), "spec.resources.disk", "write 2Gi")
	f.refused(f.merge(template, `{"spec":{"steps":[{}]}}`), "spec.steps")

	const id = "0f8fad5b-d9cb-469f-a165-70867728950e"
	tagged := &v1.Template{ObjectMeta: named("default", "tagged"), Spec: v1.TemplateSpec{
		Source: v1.TemplateSource{Template: "base"}, BuildID: id, Tags: []v1.TemplateTag{{Name: "v1", Build: id}},
	}}
	f.create(tagged)
	f.refused(f.merge(tagged, `{"spec":{"start":"serve"}}`), "the tag v1")
	for _, patch := range []string{`{"spec":{"warm":1}}`, `{"spec":{"start":"serve","buildID":null}}`} {
		if err := f.merge(tagged, patch); err != nil {
			t.Errorf("%s: %v", patch, err)
		}
	}
}

func TestTheFinalizerStaysUntilDeletionAndCausesNoWrites(t *testing.T) {
	f := newFixture(t)
	const spec = `{"resources":{"cpu":0.5}}`
	for way, err := range f.writeEveryWay("box", spec) {
		f.must(err)
		box := sandbox("default", "box-"+way)
		revision := f.Revision()
		f.finalize(box)
		if !slices.Equal(box.Finalizers, []string{v1.Finalizer}) || f.Revision() != revision {
			t.Errorf("%s: finalizers %v after %d writes", way, box.Finalizers, f.Revision()-revision)
		}
	}
	time.Sleep(time.Second) // managedFields count time in seconds
	revision := f.Revision()
	f.must(f.apply("default", "box-apply", spec))
	if f.Revision() != revision {
		t.Error("applying the same manifest again wrote")
	}

	box := sandbox("default", "box-apply")
	f.delete(box, metav1.DeletePropagationBackground)
	f.must(f.apply("default", box.Name, spec))
	f.awaitDeleting(box)
	f.finalize(box)
	f.awaitGone(box)
}

func TestAnOversizedRequestIsRefused(t *testing.T) {
	f := newFixture(t)
	box := sandbox("default", "huge")
	box.Spec.Env = map[string]string{"A": strings.Repeat("x", MaxRequestBytes)}
	if err := f.client.Create(f.ctx, box); !apierrors.IsRequestEntityTooLargeError(err) {
		t.Errorf("got %.200v", err)
	}
}

func TestWhateverIsStoredDecodesIntoTheGoTypes(t *testing.T) {
	f := newFixture(t)
	box := sandbox("default", "box")
	f.create(box)
	places := []string{
		`{"spec":{"resources":{"cpu":%s}}}`, `{"spec":{"resources":{"processes":%s}}}`, `{"spec":{"resources":%s}}`,
		`{"spec":{"lifecycle":{"timeout":%s}}}`, `{"spec":{"env":{"A":%s}}}`, `{"spec":{"network":{"allowInternetAccess":%s}}}`, `{"spec":%s}`,
		`{"status":{"resources":{"memory":%s}}}`, `{"status":{"startedAt":%s}}`, `{"status":{"deadline":%s}}`, `{"status":{"restarts":%s}}`,
		`{"status":{"observedGeneration":%s}}`, `{"status":{"addresses":[%s]}}`, `{"status":%s}`,
		`{"status":{"conditions":[{"type":"Ready","status":"True","reason":"R","message":"","lastTransitionTime":%s}]}}`,
	}
	values := []string{
		`null`, `true`, `0`, `-1`, `64`, `1.5`, `4294967296`, `1e19`, `""`, `"1h"`, `"1Gi"`, `"1e1.5"`, `"1e999999999"`, `[]`, `{}`,
		`"2026-01-02T03:04:05Z"`, `"2026-01-02T03:04:05.000001Z"`, `"2026-01-02t03:04:05z"`, `"2026-01-02T03:04:05+99:99"`,
	}
	var patches []string
	for _, place := range places {
		for _, value := range values {
			patches = append(patches, fmt.Sprintf(place, value))
		}
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(patches), func(i, j int) { patches[i], patches[j] = patches[j], patches[i] })

	accepted := 0
	for _, text := range patches {
		target := &unstructured.Unstructured{}
		f.must(target.UnmarshalJSON(manifest("default", box.Name, "{}")))
		patch := client.RawPatch(types.MergePatchType, []byte(text))
		if f.client.Patch(f.ctx, target, patch) == nil && f.client.Status().Patch(f.ctx, target, patch) == nil {
			accepted++
		}
		if err := f.client.Get(f.ctx, client.ObjectKeyFromObject(box), &v1.Sandbox{}); err != nil {
			t.Fatalf("after %s: %v", text, err)
		}
	}
	if accepted == 0 || accepted == len(patches) {
		t.Errorf("%d of %d patches were accepted", accepted, len(patches))
	}
}
