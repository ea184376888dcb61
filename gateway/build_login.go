package gateway

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "coppice.dev/coppice/apis/v1"
)

// loginPrefix is followed by a build's id, so a build that is refused changes no other's login.
const loginPrefix = "registry-login."

// registryLogin is E2B's fromImageRegistry.
type registryLogin struct {
	Type     string `json:"type"`
	Username string `json:"username"`
	Password string `json:"password"`
}

func (l *registryLogin) check(field string, source v1.TemplateSource) *apiError {
	switch {
	case l == nil:
		return nil
	case l.Type == "aws":
		return badRequest("Coppice does not support AWS registry logins: use fromImage with the username AWS and the password that `aws ecr get-login-password` prints")
	case l.Type == "gcp":
		return badRequest("Coppice does not support GCP registry logins: use fromImage with the username _json_key and the service account's JSON as the password")
	case l.Type != "registry" && l.Type != "":
		return badRequest("%s.type must be registry, not %.64q", field, l.Type)
	case l.Username == "" || l.Password == "":
		return badRequest("%s needs a username and a password", field)
	case source.Image == "":
		return badRequest("%s goes only with an image", field)
	}
	return nil
}

func loginNamed(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// storeLogin comes before the Template's write, since the build starts at once.
func (g *Gateway) storeLogin(ctx context.Context, ticket buildTicket, r *recipe) *apiError {
	ctx, cancel := writeContext(ctx)
	defer cancel()
	secret := loginNamed(ticket.who.namespace, loginPrefix+ticket.id)
	secret.Labels = map[string]string{labelCreatedBy: createdByGateway}
	secret.Data = map[string][]byte{corev1.BasicAuthUsernameKey: []byte(r.login.Username), corev1.BasicAuthPasswordKey: []byte(r.login.Password)}
	if err := g.client.Create(ctx, secret); client.IgnoreAlreadyExists(err) != nil {
		return storeError(err)
	}
	r.source.PullSecret = secret.Name
	return nil
}

// tieLogin has the store delete the login with its template.
func (g *Gateway) tieLogin(ctx context.Context, template *v1.Template) {
	ctx, cancel := writeContext(ctx)
	defer cancel()
	secret := loginNamed(template.Namespace, template.Spec.Source.PullSecret)
	patch := client.MergeFrom(secret.DeepCopy())
	err := controllerutil.SetOwnerReference(template, secret, g.client.Scheme())
	if err == nil {
		err = g.client.Patch(ctx, secret, patch)
	}
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "A registry login will outlive its template", "namespace", secret.Namespace, "name", secret.Name)
	}
}

// discardLogin leaves alone a Secret that the gateway did not name.
func (g *Gateway) discardLogin(ctx context.Context, who caller, name string) {
	if !strings.HasPrefix(name, loginPrefix) {
		return
	}
	ctx, cancel := writeContext(ctx)
	defer cancel()
	if err := g.client.Delete(ctx, loginNamed(who.namespace, name)); client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "Could not delete a registry login that nobody needs", "namespace", who.namespace, "name", name)
	}
}
