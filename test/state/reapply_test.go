package state

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestADeclaredRestoreIsNotRepeatedAfterOneByRoute(t *testing.T) {
	t.Parallel()
	sandbox := shared.NewSandbox(t, v1.SandboxSpec{})
	shared.MustShell(t, sandbox, "mkdir work; echo old >file")
	clean := takeSnapshot(t, shared, sandbox)
	var directory directorySnapshot
	shared.MustCall(t, http.MethodPost, directoryRoute(sandbox), `{"path":"/home/user/work"}`, http.StatusCreated, &directory)
	// kubectl apply sends only the fields that the file has.
	for _, request := range []string{"", `,"request":"1"`} {
		apply := func() {
			shared.Patch(t, sandbox, fmt.Sprintf(`{"restore":{"snapshot":%q%s}}`, clean.Name, request))
			shared.Await(t, sandbox, "has seen the restore", func() bool {
				return sandbox.Status.Restore != nil && sandbox.Status.Restore.Restore == *sandbox.Spec.Restore
			})
			shared.AwaitReady(t, sandbox)
		}
		apply()
		prints(t, shared, sandbox, "cat file; echo new >file", "old")
		for range 2 {
			shared.MustCall(t, http.MethodPost, directoryRoute(sandbox)+"/"+directory.SnapshotID+"/restore", "", http.StatusOK)
		}
		apply()
		prints(t, shared, sandbox, "cat file", "new")
	}
}

func TestObjectsWithEmptyFieldsCanBeDeleted(t *testing.T) {
	t.Parallel()
	for kind, spec := range map[string]map[string]any{
		"Sandbox":  {"command": []any{}},
		"Snapshot": {"sandbox": "none", "alias": ""},
	} {
		object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": v1.GroupVersion.String(), "kind": kind, "spec": spec}}
		shared.Create(t, object)
		harness.Must(t, shared.Client.Delete(t.Context(), object))
		harness.Eventually(t, func() error {
			if err := shared.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
				return errors.Join(fmt.Errorf("the %s is still there", kind), err)
			}
			return nil
		})
	}
}
