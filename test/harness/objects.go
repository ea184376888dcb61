package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Create stores an object, by default in "default" under a generated name, and asks for its deletion when the test ends.
func (d *Daemon) Create(t testing.TB, object client.Object) {
	t.Helper()
	object.SetNamespace(cmp.Or(object.GetNamespace(), "default"))
	if object.GetName() == "" {
		object.SetGenerateName("test-")
	}
	Must(t, d.Client.Create(t.Context(), object))
	// The object may be gone, or the daemon stopped.
	t.Cleanup(func() { _ = d.Client.Delete(context.Background(), object) })
}

// Patch merges JSON into an object's spec, and rereads the object.
func (d *Daemon) Patch(t testing.TB, object client.Object, spec string) {
	t.Helper()
	Must(t, d.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
	Must(t, d.Reread(t.Context(), object))
}

// Reread replaces an object with what the store holds.
func (d *Daemon) Reread(ctx context.Context, object client.Object) error {
	stored := reflect.New(reflect.TypeOf(object).Elem())
	if err := d.Client.Get(ctx, client.ObjectKeyFromObject(object), stored.Interface().(client.Object)); err != nil {
		return err
	}
	reflect.ValueOf(object).Elem().Set(stored.Elem())
	return nil
}

// Await rereads an object until holds is true.
func (d *Daemon) Await(t testing.TB, object client.Object, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if err := d.Reread(t.Context(), object); err != nil || holds() {
			return err
		}
		status, _ := json.Marshal(statusOf(object).Interface())
		return fmt.Errorf("waiting until %s %s: %s", object.GetName(), what, status)
	})
}

func statusOf(object client.Object) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName("Status")
}

func currentCondition(object client.Object, kind string) *metav1.Condition {
	found := meta.FindStatusCondition(statusOf(object).FieldByName("Conditions").Interface().([]metav1.Condition), kind)
	if found == nil || found.ObservedGeneration != object.GetGeneration() {
		return nil
	}
	return found
}

// AwaitCondition waits until the object's current spec has the condition for that reason, and returns its message.
func (d *Daemon) AwaitCondition(t testing.TB, object client.Object, kind, reason string) string {
	t.Helper()
	d.Await(t, object, "is "+kind+" for the reason "+reason, func() bool {
		found := currentCondition(object, kind)
		return found != nil && found.Reason == reason
	})
	return currentCondition(object, kind).Message
}

// AwaitReady waits until an object of any kind is Ready for its current spec.
func (d *Daemon) AwaitReady(t testing.TB, object client.Object) {
	t.Helper()
	d.Await(t, object, "is Ready", func() bool {
		found := currentCondition(object, v1.ConditionReady)
		return found != nil && found.Status == metav1.ConditionTrue
	})
}

// AwaitGone waits until an object has left the store.
func (d *Daemon) AwaitGone(t testing.TB, object client.Object) {
	t.Helper()
	Eventually(t, func() error {
		if err := d.Reread(t.Context(), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s is still there (%v): %+v", object.GetName(), err, object)
		}
		return nil
	})
}

// Delete removes objects, and waits until they have left the store.
func (d *Daemon) Delete(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		Must(t, client.IgnoreNotFound(d.Client.Delete(t.Context(), object)))
	}
	for _, object := range objects {
		d.AwaitGone(t, object)
	}
}

// Call sends JSON text, if any, to the E2B API with the key, and returns the reply's status and body.
func (d *Daemon) Call(ctx context.Context, method, path, body string) (int, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, d.URL+path, bytes.NewBufferString(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("X-API-Key", d.APIKey)
	request.Header.Set("Content-Type", "application/json")
	response, err := d.HTTP.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	return response.StatusCode, reply, err
}

// MustCall is Call for tests that expect a status. It decodes the reply into each of into, and returns its text.
func (d *Daemon) MustCall(t testing.TB, method, path, body string, want int, into ...any) string {
	t.Helper()
	status, reply, err := d.Call(t.Context(), method, path, body)
	Must(t, err)
	if status != want {
		t.Fatalf("%s %s %s: got %d, want %d: %s", method, path, body, status, want, reply)
	}
	for _, value := range into {
		Must(t, json.Unmarshal(reply, value))
	}
	return string(reply)
}
