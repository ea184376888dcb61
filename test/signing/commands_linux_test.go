//go:build full

package signing

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	image "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAllOfBaseTravelsAsATar(t *testing.T) {
	ctx, tar := t.Context(), filepath.Join(t.TempDir(), "base.tar")
	written := line(t, builder.Coppice(ctx, "template", "push", "base", tar, "--signing-key", teamKey))
	const readByTar = `tar -xOf "$0" --wildcards '*.tar.gz' | tar -xzO etc/debian_version`
	release := harness.Command(ctx, "sh", "-c", readByTar, written).Must(t)
	d := harness.New(t, strictOptions())
	template := &v1.Template{Spec: v1.TemplateSpec{Source: v1.TemplateSource{Image: written}}}
	d.Create(t, template)
	d.AwaitReady(t, template)
	const look = `cat /etc/debian_version; id; pwd; python3 -V; sudo -n id; find /usr -type f -printf '%p %m %U %s\n' | sort | sha256sum`
	want := builder.MustShell(t, builder.NewSandbox(t, v1.SandboxSpec{}), look)
	if got := d.MustShell(t, d.NewSandbox(t, v1.SandboxSpec{Template: template.Name}), look); got != want || release == "" || !strings.HasPrefix(got, release) {
		t.Errorf("got %q, want %q, and tar read %q", got, want, release)
	}
}

func TestPullingAgainRollsOutAndARefusedPullChangesNothing(t *testing.T) {
	ctx, repository := t.Context(), registryHost+"/team/app"
	template := smallTemplate(t, v1.TemplateSpec{Steps: []v1.TemplateStep{{Env: map[string]string{"VERSION": "1"}}}})
	push := func(what, tag string) string {
		return line(t, builder.Coppice(ctx, "template", "push", what, repository+":"+tag, "--signing-key", teamKey))
	}
	first, firstRevision := push(template.Name, "1"), template.Status.Revision
	builder.Patch(t, template, `{"steps":[{"env":{"VERSION":"2"}}]}`)
	builder.AwaitReady(t, template)
	if again, second := push(template.Name+":"+firstRevision[len("sha256:"):][:12], "again"), push(template.Name, "2"); again != first || second == first {
		t.Errorf("the first revision gave %s and then %s, and the second %s", first, again, second)
	}
	builder.Coppice(ctx, "template", "push", template.Name, repository+":unsigned").Must(t)

	version := func() string {
		return strict.MustShell(t, strict.NewSandbox(t, v1.SandboxSpec{Template: "app"}), "echo -n $VERSION")
	}
	strict.Coppice(ctx, "template", "pull", repository+":1", "app").Must(t)
	pulled := &v1.Template{ObjectMeta: named("app")}
	strict.Patch(t, pulled, `{"warm":1}`)
	wantRefusal(t, strict.Coppice(ctx, "template", "pull", repository+":unsigned", "app"), "is not signed")
	if strict.AwaitReady(t, pulled); pulled.Spec.Source.Image != first || version() != "1" {
		t.Errorf("a refused pull left %+v", pulled.Spec)
	}
	strict.Coppice(ctx, "template", "pull", repository+":2", "app").Must(t)
	if harness.Must(t, strict.Reread(ctx, pulled)); version() != "2" || pulled.Spec.Warm != 1 {
		t.Errorf("the second pull gave %+v", pulled.Spec)
	}
	wantRefusal(t, strict.Coppice(ctx, "template", "pull", repository+":2", "base"), "not from an image")
}

func TestARegistryWithAPasswordTakesTheUsersLoginAndThenASecret(t *testing.T) {
	ctx, open := t.Context(), registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "team" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	defer server.Close()
	template, host := smallTemplate(t, v1.TemplateSpec{}), server.Listener.Addr().String()
	push := func() *harness.Cmd {
		return builder.Coppice(ctx, "template", "push", template.Name, "http://"+host+"/private:1", "--signing-key", teamKey)
	}
	wantRefusal(t, push(), "docker login")
	login := fmt.Appendf(nil, `{"auths":{%q:{"username":"team","password":"sesame"}}}`, host)
	harness.Must(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), login, 0o600))
	pushed := line(t, push())

	wantRefusal(t, strict.Coppice(ctx, "template", "pull", pushed, "private"), "--pull-secret")
	strict.Create(t, &corev1.Secret{ObjectMeta: named("login"), Data: map[string][]byte{".dockerconfigjson": login}})
	strict.Coppice(ctx, "template", "pull", pushed, "private", "--pull-secret", "login").Must(t)
}

func TestSigningOneImageOfAnIndexLosesNoOther(t *testing.T) {
	ctx, tag, index := t.Context(), registryHost+"/index:1", image.ImageIndex(empty.Index)
	for _, system := range []string{"linux", "freebsd"} {
		files, err := random.Image(100, 2)
		harness.Must(t, err)
		config, err := files.ConfigFile()
		harness.Must(t, err)
		config.OS, config.Architecture = system, runtime.GOARCH
		files, err = mutate.ConfigFile(files, config)
		harness.Must(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: files})
	}
	harness.Must(t, remote.WriteIndex(reference(t, tag), index))
	wantRefusal(t, coppice(ctx, "sign", tag, "--signing-key", teamKey), "other images would be lost")

	tar, platform := filepath.Join(t.TempDir(), "one.tar"), "--platform=freebsd/"+runtime.GOARCH
	coppice(ctx, "sign", tag, tar, platform, "--signing-key", strangerKey).Must(t)
	wantRefusal(t, coppice(ctx, "sign", tar, platform, "--signing-key", teamKey), "name an OUTPUT")
	both := line(t, coppice(ctx, "sign", tar, registryHost+"/index:freebsd", platform, "--signing-key", teamKey))
	wantRefusal(t, coppice(ctx, "verify", both, "--trusted-keys", teamKey+".pub"), "--platform")
	if said := line(t, coppice(ctx, "verify", both, platform, "--trusted-keys", teamKey+".pub,"+strangerKey+".pub")); strings.Count(said, "SHA256:") != 2 {
		t.Errorf("two keys signed, and verify says: %s", said)
	}
}

func TestAMistakeIsNamedAndNothingIsWritten(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	template := smallTemplate(t, v1.TemplateSpec{Steps: []v1.TemplateStep{{Run: "echo >/tmp/kept; echo >~/.wh.file"}}})
	push := func(what, to string) *harness.Cmd { return builder.Coppice(ctx, "template", "push", what, to) }
	tar := filepath.Join(dir, "out.tar")
	wantRefusal(t, push("nothing", tar), "was not found")
	wantRefusal(t, push(template.Name+":v9", tar), "keeps no revision")
	wantRefusal(t, push(template.Name, tar), "means a deletion")
	wantRefusal(t, push(template.Name, "web:1"), "names no registry")
	wantRefusal(t, coppice(ctx, "sign", "template/web", "--signing-key", teamKey), "coppice template push")

	blank := filepath.Join(t.TempDir(), "empty")
	harness.Must(t, os.WriteFile(blank, nil, 0o600))
	wantRefusal(t, coppice(ctx, "sign", blank, "--signing-key", teamKey), "is empty")

	whole, err := os.ReadFile(harness.SmallArchive(t).File(t))
	harness.Must(t, err)
	short := filepath.Join(dir, "short")
	harness.Must(t, os.WriteFile(short, whole[:len(whole)/2], 0o600))
	wantRefusal(t, coppice(ctx, "sign", short, "--signing-key", teamKey), "ends too soon")
	wantRefusal(t, coppice(ctx, "sign", short, "--signing-key", teamKey+".pub"), "it is a public key")
	if left := harness.Command(ctx, "sh", "-c", `cd "$0"; ls -A; wc -c <short`, dir).Must(t); left != fmt.Sprintf("short\n%d\n", len(whole)/2) {
		t.Errorf("the folder has %q", left)
	}
}
