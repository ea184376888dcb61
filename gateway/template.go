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

// resolveSource finds the template or the snapshot that a templateID means. A template goes first, unless it is a snapshot's very id.
func (g *Gateway) resolveSource(ctx context.Context, who caller, reference string) (template string, snapshot *v1.Snapshot, refusal *apiError) {
	if reference == "" {
		return "", nil, badRequest(`templateID is required, such as "base"`)
	}
	var found *v1.Snapshot
	if strings.Contains(reference, ":") {
		if cached := g.cachedSnapshots(ctx, who.namespace, reference); len(cached) > 0 && cached[0].ID() == reference {
			found = cached[0]
		}
	}
	if found == nil {
		if template, refusal = g.resolveTemplate(ctx, who, reference); refusal == nil || refusal.Code != http.StatusNotFound {
			return template, nil, refusal
		}
		var missing *apiError
		if found, missing = g.findSnapshot(ctx, who, reference); missing != nil && missing.Code == http.StatusNotFound {
			return "", nil, refusal
		} else if missing != nil {
			return "", nil, missing
		}
	}
	return "", found, checkStartsSandboxes(found)
}

func checkStartsSandboxes(snapshot *v1.Snapshot) *apiError {
	if holdsDirectory(snapshot) {
		return badRequest("snapshot %s holds one directory, so no sandbox can start from it: restore it into a running one", snapshot.ID())
	}
	return nil
}

func (g *Gateway) resolveTemplate(ctx context.Context, who caller, reference string) (string, *apiError) {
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
	return refuse(http.StatusNotFound, "template %.300q was not found, or is being deleted: `coppice get templates,snapshots` lists them", reference)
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
