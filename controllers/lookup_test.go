package controllers

import (
	"context"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// holder has at most one object, and counts its reads. A real cache cannot be held behind its store.
type holder struct {
	client.Reader
	key   types.NamespacedName
	reads int
}

func (h *holder) Get(_ context.Context, key types.NamespacedName, object client.Object, _ ...client.GetOption) error {
	if h.reads++; key != h.key {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	if template, is := object.(*v1.Template); is && key.Namespace == v1.BuiltinNamespace {
		template.Spec.Source.Builtin = key.Name
	}
	return nil
}

func TestANamedObjectIsMissingOnlyIfTheStoreLacksItToo(t *testing.T) {
	key := types.NamespacedName{Namespace: "team", Name: "fresh"}
	for kind, finds := range map[string]func(cache, store client.Reader) bool{
		"snapshot": func(cache, store client.Reader) bool { return SnapshotNamed(t.Context(), cache, store)(key) != nil },
		"volume": func(cache, store client.Reader) bool {
			volume, _ := volumeNamed(t.Context(), cache, store)(key)
			return volume != nil
		},
		"template": func(cache, store client.Reader) bool {
			template, _ := templateLookup(t.Context(), cache, store)(key.Namespace, key.Name)
			return template != nil
		},
	} {
		if !finds(&holder{}, &holder{key: key}) {
			t.Errorf("a %s that has not reached the cache is missing", kind)
		}
		if finds(&holder{}, &holder{}) {
			t.Errorf("a %s that nobody has is found", kind)
		}
		if store := (&holder{key: key}); !finds(&holder{key: key}, store) || store.reads > 0 {
			t.Errorf("a cached %s is missing, or cost %d reads of the store", kind, store.reads)
		}
	}
}

func TestABuiltinTemplateCostsNoReadOfTheStore(t *testing.T) {
	cache, store := &holder{key: types.NamespacedName{Namespace: v1.BuiltinNamespace, Name: "base"}}, &holder{}
	if template, err := templateLookup(t.Context(), cache, store)("team", "base"); template == nil || store.reads > 0 {
		t.Errorf("got %v and %v after %d reads of the store", template, err, store.reads)
	}
}
