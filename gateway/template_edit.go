package gateway

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// templateEdit changes the spec of the stored Template, or of a new one, which has no UID. It may be called again.
type templateEdit func(template *v1.Template) *apiError

// editTemplate ties each write to the version that it was decided on, and returns what is stored.
func (g *Gateway) editTemplate(ctx context.Context, who caller, ref templateRef, edit templateEdit) (*v1.Template, *apiError) {
	ctx, cancel := writeContext(ctx)
	defer cancel()
	// A conflict means that another writer got through, so this loop needs no pause. The context bounds it.
	for {
		before := &v1.Template{}
		err := g.reader.Get(ctx, client.ObjectKey{Namespace: who.namespace, Name: ref.name}, before)
		if apierrors.IsNotFound(err) {
			before = newTemplate(who, ref)
		} else if err != nil {
			return nil, storeError(err)
		}
		template := before.DeepCopy()
		switch refusal := edit(template); {
		case refusal != nil:
			return nil, refusal
		case before.UID == "":
			err = g.client.Create(ctx, template)
		case !equality.Semantic.DeepEqual(template.Spec, before.Spec):
			err = g.client.Patch(ctx, template, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		}
		if err == nil {
			return template, nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && (before.UID == "" || !apierrors.IsNotFound(err)) {
			refusal := storeError(err)
			refusal.Message = strings.ReplaceAll(refusal.Message, "spec.", "")
			return nil, refusal
		}
	}
}

func newTemplate(who caller, ref templateRef) *v1.Template {
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: who.namespace, Name: ref.name, Labels: map[string]string{labelCreatedBy: createdByGateway}}}
	if ref.alias != ref.name {
		template.Annotations = map[string]string{annotationTemplateName: ref.alias}
	}
	return template
}
