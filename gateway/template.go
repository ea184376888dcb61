package gateway

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// templateName reads E2B's [namespace/]name[:tag]. It is false for a reference that no Template can have.
func templateName(who caller, reference string) (string, bool) {
	name := strings.TrimSuffix(strings.TrimPrefix(reference, who.namespace+"/"), ":default")
	return name, len(validation.IsDNS1123Subdomain(name)) == 0
}

func (g *Gateway) resolveTemplate(ctx context.Context, who caller, reference string) (string, *apiError) {
	if reference == "" {
		return "", badRequest(`templateID is required, such as "base"`)
	}
	name, possible := templateName(who, reference)
	if !possible {
		return "", templateNotFound(reference)
	}
	cached := func(ctx context.Context) (bool, error) { return hasTemplate(ctx, g.client, who, name) }
	if found, _ := cached(ctx); found {
		return name, nil
	}
	found, err := hasTemplate(ctx, g.reader, who, name)
	if err != nil {
		return "", storeError(err)
	}
	if !found {
		return "", templateNotFound(reference)
	}
	// It was only just applied. The controller reads the same cache and would call it missing.
	_ = wait.PollUntilContextTimeout(ctx, catchUpStep, catchUpWait, true, cached)
	return name, nil
}

func templateNotFound(reference string) *apiError {
	return refuse(http.StatusNotFound, "template %.300q was not found, or is being deleted: `coppice get templates` lists them", reference)
}

// hasTemplate looks in the caller's namespace, then among the built-ins.
func hasTemplate(ctx context.Context, from client.Reader, who caller, name string) (bool, error) {
	var template v1.Template
	err := from.Get(ctx, client.ObjectKey{Namespace: who.namespace, Name: name}, &template, client.UnsafeDisableDeepCopy)
	if err == nil || client.IgnoreNotFound(err) != nil || who.namespace == v1.BuiltinNamespace {
		return err == nil && template.DeletionTimestamp == nil, client.IgnoreNotFound(err)
	}
	err = from.Get(ctx, client.ObjectKey{Namespace: v1.BuiltinNamespace, Name: name}, &template, client.UnsafeDisableDeepCopy)
	return err == nil && template.DeletionTimestamp == nil && template.IsBuiltin(), client.IgnoreNotFound(err)
}
