package gitops

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) {
	harness.Main(m, harness.Options{Flags: []string{"--source-ranges", "127.0.0.1"}}, &daemon)
}

// fleet is a repository that anyone may read, and a namespace for its objects.
type fleet struct {
	repository
	url, namespace string
}

func newFleet(t *testing.T) fleet {
	r := newRepository(t)
	server := httptest.NewServer(r.overHTTP(""))
	t.Cleanup(server.Close)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "fleet-"}}
	harness.Must(t, daemon.Client.Create(t.Context(), namespace))
	t.Cleanup(func() { _ = daemon.Client.Delete(context.Background(), namespace) })
	return fleet{r, server.URL + "/fleet.git", namespace.Name}
}

func manifest(kind, name, spec string) string {
	return fmt.Sprintf("---\napiVersion: coppice.dev/v1\nkind: %s\nmetadata:\n  name: %s\nspec:\n  %s\n", kind, name, strings.ReplaceAll(spec, "\n", "\n  "))
}

func policy(name string) string {
	return manifest("NetworkPolicy", name, "selector: {matchLabels: {none: none}}\negress: {default: Deny}")
}

func (f fleet) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

// follow makes a source that, unless told otherwise, looks again only when it is asked to.
func (f fleet) follow(name string, spec v1.GitSourceSpec) *v1.GitSource {
	f.t.Helper()
	if spec.URL == "" {
		spec.URL = f.url
	}
	if spec.Interval == nil {
		spec.Interval = &metav1.Duration{Duration: time.Hour}
	}
	source := &v1.GitSource{ObjectMeta: f.named(name), Spec: spec}
	harness.Must(f.t, daemon.Client.Create(f.t.Context(), source))
	return source
}

func (f fleet) secret(name string, data map[string]string) {
	f.t.Helper()
	secret := &corev1.Secret{ObjectMeta: f.named(name), StringData: data}
	if err := daemon.Client.Update(f.t.Context(), secret); apierrors.IsNotFound(err) {
		harness.Must(f.t, daemon.Client.Create(f.t.Context(), secret))
	} else {
		harness.Must(f.t, err)
	}
}

func (f fleet) coppice(verb string, args ...string) *harness.Cmd {
	return daemon.Coppice(f.t.Context(), append([]string{verb, "-n", f.namespace}, args...)...)
}

// push commits, and waits until the source has applied that and its objects are ready.
func (f fleet) push(source *v1.GitSource, changes files) {
	f.t.Helper()
	hash := f.commit(changes)
	f.mentions(f.coppice("sync", source.Name, "--wait", "--timeout=2m").Must(f.t), hash[:12])
	f.reread(source)
}

// refused wants a sync to fail, with these words.
func (f fleet) refused(source *v1.GitSource, words ...string) {
	f.t.Helper()
	result, err := f.coppice("sync", source.Name, "--timeout=2m").Result()
	if harness.Must(f.t, err); result.ExitCode != 1 {
		f.t.Errorf("the sync did not fail with %q: %s", words, result)
	}
	f.mentions(result.Stderr, words...)
	f.reread(source)
}

func (f fleet) mentions(text string, words ...string) {
	f.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			f.t.Errorf("%q is not in: %s", word, text)
		}
	}
}

func (f fleet) reread(objects ...client.Object) {
	f.t.Helper()
	for _, object := range objects {
		harness.Must(f.t, daemon.Reread(f.t.Context(), object))
	}
}

func (f fleet) wantAbsent(object client.Object) {
	f.t.Helper()
	if err := daemon.Reread(f.t.Context(), object); !apierrors.IsNotFound(err) {
		f.t.Errorf("%s is there (%v)", object.GetName(), err)
	}
}

// awaitHealth takes such as "Volume/a=Ready Sandbox/b=Kept".
func (f fleet) awaitHealth(source *v1.GitSource, want string) {
	f.t.Helper()
	daemon.Await(f.t, source, "has "+want, func() bool {
		var got []string
		for _, object := range source.Status.Objects {
			got = append(got, fmt.Sprintf("%s/%s=%s", object.Kind, object.Name, object.Health))
		}
		return strings.Join(got, " ") == want
	})
}
