package store

import (
	"context"
	"path"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "coppice.dev/coppice/apis/v1"
)

const policyKindName = "NetworkPolicy"

// policyFollower must not block. updated is nil unless the write is an update that succeeded.
type policyFollower = func(key types.NamespacedName, updated *v1.NetworkPolicy)

// FollowPolicies has written called after each write to a NetworkPolicy other than its status, and before that write
// is acknowledged. A watch lags, and a sandbox that is created next must have the policy.
func (s *Store) FollowPolicies(written policyFollower) {
	s.policyWritten.Store(&written)
}

// tell is for a write that failed too, since that may have landed. updated may be nil.
func (g *guard) tell(ctx context.Context, key string, updated runtime.Object) {
	written := g.backend.policyWritten.Load()
	if g.kind.name != policyKindName || written == nil {
		return
	}
	if info, ok := request.RequestInfoFrom(ctx); ok && info.Subresource == "status" {
		return
	}
	policy := &v1.NetworkPolicy{}
	if fields, ok := updated.(runtime.Unstructured); !ok || runtime.DefaultUnstructuredConverter.FromUnstructured(fields.UnstructuredContent(), policy) != nil {
		policy = nil
	}
	(*written)(types.NamespacedName{Namespace: path.Base(path.Dir(key)), Name: path.Base(key)}, policy)
}
