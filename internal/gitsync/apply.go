package gitsync

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// manager is the same for all sources, so that an object can move between them.
const manager = client.FieldOwner("coppice-git")

// requests are the fields of a Sandbox by which it is paused, resumed and restored. They stand unless they are declared.
var requests = []string{"paused", "pause", "resumes", "restore"}

// write is what one declared object needs, which may be nothing.
type write struct {
	*declared
	adopted bool
	// replace is a JSON patch that goes first. It removes what was added by hand, which an apply would leave.
	replace []byte
	apply   *unstructured.Unstructured
}

// plan has the store try the object's writes without keeping them. A refusal is a *manifests.Error.
func (p *pass) plan(ctx context.Context, object *declared) (*write, error) {
	if err := p.read(ctx, object.key); err != nil {
		return nil, err
	}
	live, record := p.live[object.key], p.records[object.key]
	next := &write{declared: object, adopted: record.Adopted}
	if live == nil || live.GetUID() != record.UID {
		// The annotation covers a crash before the record was written.
		next.adopted = live != nil && live.GetAnnotations()[v1.MadeByAnnotation] != p.source.Name
	}
	if record.Digest != object.digest {
		if err := p.tryAsNew(ctx, object); err != nil {
			return nil, object.refusal(err)
		}
	} else if live == nil && expired(record) {
		return next, nil
	}
	wanted := p.marked(object, next.adopted)
	switch {
	case live == nil:
		next.apply = wanted
		_, err := p.apply(ctx, wanted, client.DryRunAll)
		return next, object.refusal(err)
	case live.GetDeletionTimestamp() != nil, p.settled[object.key] == stateOf(object, live):
		return next, nil
	}
	wanted.SetUID(live.GetUID())
	return next, object.refusal(p.planChange(ctx, next, wanted, live))
}

// tryAsNew gets the store's plainest words for what is wrong with a declaration. The store checks it before it looks for the name.
func (p *pass) tryAsNew(ctx context.Context, object *declared) error {
	trial := p.marked(object, false)
	if object.key.kind == "NetworkPolicy" && object.withBlanks != "" {
		// Admission looks here for a blank that would make a rule match all.
		trial.SetAnnotations(labels.Merge(trial.GetAnnotations(), labels.Set{corev1.LastAppliedConfigAnnotation: object.withBlanks}))
	}
	return client.IgnoreAlreadyExists(p.Client.Create(ctx, trial, manager, client.DryRunAll))
}

func (p *pass) planChange(ctx context.Context, next *write, wanted, live *unstructured.Unstructured) error {
	merged, clash := p.apply(ctx, wanted, client.DryRunAll)
	if clash != nil {
		// What was set by hand may not go with what is declared.
		merged = live
	}
	replace, err := replacement(wanted, merged, live)
	if err != nil {
		return err
	}
	exact := live.DeepCopy()
	if err := p.Client.Patch(ctx, exact, client.RawPatch(types.JSONPatchType, replace), manager, client.DryRunAll); err != nil {
		return err
	}
	if !reflect.DeepEqual(contentOf(exact), contentOf(merged)) {
		next.replace = replace
	} else if clash != nil {
		return clash
	}
	if next.replace != nil || stateOf(next.declared, merged) != stateOf(next.declared, live) {
		next.apply = wanted
	} else {
		p.settled[next.key] = stateOf(next.declared, live)
	}
	return nil
}

// replacement gives an object exactly the declared content, but for the requests that standing has.
func replacement(wanted, standing, live *unstructured.Unstructured) ([]byte, error) {
	content := contentOf(wanted.DeepCopy())
	if spec, isMap := content["spec"].(map[string]any); isMap && wanted.GetKind() == "Sandbox" {
		for _, name := range requests {
			if value, found, _ := unstructured.NestedFieldNoCopy(standing.Object, "spec", name); found && spec[name] == nil {
				spec[name] = value
			}
		}
	}
	var steps []map[string]any
	for name := range contentOf(live) {
		steps = append(steps, map[string]any{"op": "remove", "path": "/" + name})
	}
	for name, value := range content {
		steps = append(steps, map[string]any{"op": "add", "path": "/" + name, "value": value})
	}
	return json.Marshal(steps)
}

// contentOf is an object's spec, or a Secret's data and type.
func contentOf(object *unstructured.Unstructured) map[string]any {
	content := maps.Clone(object.Object)
	for _, name := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(content, name)
	}
	return content
}

func stateOf(object *declared, live *unstructured.Unstructured) string {
	return digestOf(object.digest, live.GetUID(), live.GetLabels(), live.GetAnnotations(), contentOf(live))
}

func (p *pass) marked(object *declared, adopted bool) *unstructured.Unstructured {
	wanted := object.DeepCopy()
	wanted.SetLabels(labels.Merge(wanted.GetLabels(), labels.Set{v1.GitSourceLabel: p.source.Name}))
	if !adopted {
		wanted.SetAnnotations(labels.Merge(wanted.GetAnnotations(), labels.Set{v1.MadeByAnnotation: p.source.Name}))
	}
	return wanted
}

func (p *pass) apply(ctx context.Context, wanted *unstructured.Unstructured, options ...client.ApplyOption) (*unstructured.Unstructured, error) {
	result := wanted.DeepCopy()
	return result, p.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(result), append(options, manager, client.ForceOwnership)...)
}

func (p *pass) carryOut(ctx context.Context, next *write) error {
	live, before := p.live[next.key], p.records[next.key]
	if next.replace != nil {
		if err := p.Client.Patch(ctx, live.DeepCopy(), client.RawPatch(types.JSONPatchType, next.replace), manager); err != nil {
			return err
		}
	}
	if next.apply != nil {
		applied, err := p.apply(ctx, next.apply)
		if err != nil {
			return err
		}
		if live, p.live[next.key] = applied, applied; before.Digest == next.digest {
			p.report.Restored = append(p.report.Restored, next.key.String())
		}
	}
	record := v1.SyncedObject{Kind: next.key.kind, Name: next.key.name, File: fmt.Sprintf("%.200s", next.File()), Digest: next.digest, Adopted: next.adopted}
	if live != nil {
		record.UID = live.GetUID()
	}
	// The end of a sandbox that is already going is settled by what was declared while it ran.
	if live != nil && live.GetDeletionTimestamp() == nil {
		record.ExpiresAt = expiryOf(next.declared, live)
	} else if before.Digest == next.digest && expired(before) {
		record.ExpiresAt = before.ExpiresAt
	}
	p.records[next.key] = record
	return nil
}

// expiryOf is nil unless the object is a Sandbox that its timeout deletes.
func expiryOf(object *declared, live *unstructured.Unstructured) *metav1.Time {
	action, _, _ := unstructured.NestedString(object.Object.Object, "spec", "lifecycle", "onTimeout")
	text, _, _ := unstructured.NestedString(object.Object.Object, "spec", "lifecycle", "timeout")
	timeout, err := time.ParseDuration(text)
	if err != nil || action != string(v1.TimeoutDelete) {
		return nil
	}
	return new(metav1.NewTime(live.GetCreationTimestamp().Add(timeout).Truncate(time.Second)))
}

func expired(record v1.SyncedObject) bool {
	return record.ExpiresAt != nil && !time.Now().Before(record.ExpiresAt.Time)
}
