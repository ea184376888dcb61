package store

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "coppice.dev/coppice/apis/v1"
)

// kind is one type of object that users can write.
type kind struct {
	name       string
	resource   schema.GroupVersionResource
	namespaced bool
}

var (
	namespaceKind = &kind{"Namespace", corev1.SchemeGroupVersion.WithResource("namespaces"), false}
	secretKind    = &kind{"Secret", corev1.SchemeGroupVersion.WithResource("secrets"), true}
	eventKind     = &kind{"Event", corev1.SchemeGroupVersion.WithResource("events"), true}
	leaseKind     = &kind{"Lease", coordinationv1.SchemeGroupVersion.WithResource("leases"), true}
)

func servedKinds(crds []*apiextensionsv1.CustomResourceDefinition) []*kind {
	var kinds []*kind
	for _, crd := range crds {
		kinds = append(kinds, &kind{crd.Spec.Names.Kind, v1.GroupVersion.WithResource(crd.Spec.Names.Plural), crd.Spec.Scope == apiextensionsv1.NamespaceScoped})
	}
	return append(kinds, secretKind, leaseKind, eventKind, namespaceKind)
}
