package store

import (
	"context"
	"crypto/subtle"
	"net/http"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

var (
	storeUser    = privileged("coppice:store")
	daemonUser   = privileged("coppice:daemon")
	operatorUser = privileged("coppice:operator")
)

func privileged(name string) user.Info {
	return &user.DefaultInfo{Name: name, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}
}

func calledBy(ctx context.Context, caller user.Info) bool { return ctx.Value(callerKey{}) == caller }

// newAuthenticator knows callers in this process and the operator's token. Nobody is anonymous.
func newAuthenticator(operatorToken string) authenticator.Request {
	byToken := bearertoken.New(authenticator.TokenFunc(func(_ context.Context, token string) (*authenticator.Response, bool, error) {
		if subtle.ConstantTimeCompare([]byte(token), []byte(operatorToken)) != 1 {
			return nil, false, nil
		}
		return &authenticator.Response{User: operatorUser}, true, nil
	}))
	return authenticator.RequestFunc(func(request *http.Request) (*authenticator.Response, bool, error) {
		if caller, ok := request.Context().Value(callerKey{}).(user.Info); ok {
			return &authenticator.Response{User: caller}, true, nil
		}
		return byToken.AuthenticateRequest(request)
	})
}

// authorize keeps the set of kinds the store's own: deleting a CRD would delete every sandbox.
func authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	switch {
	case strings.HasPrefix(request.GetVerb(), "impersonate"):
		return authorizer.DecisionDeny, "Coppice does not support impersonation", nil
	case request.GetAPIGroup() == apiextensionsv1.GroupName && !request.IsReadOnly() && !calledBy(ctx, storeUser):
		return authorizer.DecisionDeny, "Coppice installs its own CustomResourceDefinitions and serves no others", nil
	}
	return authorizer.DecisionAllow, "", nil
}
