package images

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
	kit "coppice.dev/coppice/test/imagekit"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) {
	harness.Main(m, harness.Options{Flags: []string{"--import-limit", "64Mi"}}, &daemon)
}

// resettingProfile does to PATH what Debian's and Alpine's do.
const resettingProfile = `PATH="/usr/bin:/bin"
export PATH
for script in /etc/profile.d/*.sh; do . "$script"; done
`

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

// sandboxOf builds a template, and starts a sandbox of it.
func sandboxOf(t *testing.T, d *harness.Daemon, spec v1.TemplateSpec) *v1.Sandbox {
	t.Helper()
	template := &v1.Template{Spec: spec}
	d.Create(t, template)
	d.Await(t, template, "is built, or has failed", func() bool {
		return template.Status.Revision != "" || template.Status.Build != nil && template.Status.Build.Phase == v1.BuildFailed
	})
	if template.Status.Revision == "" {
		t.Fatalf("%+v", template.Status)
	}
	return d.NewSandbox(t, v1.SandboxSpec{Template: template.Name})
}

func TestPrivateImageGivesItsFilesAndDefaults(t *testing.T) {
	t.Parallel()
	const netBindService, netRaw = 1 << 10, 1 << 13
	registry, grep := kit.NewRegistry(t), kit.Program(t, "grep", "opt/app/bin/grep")
	grep[0] = grep[0].Capable(netBindService | netRaw)
	reference := registry.Push(t, "private/app:1", kit.Image(t, kit.Here,
		oci.Config{User: "1234:77", WorkingDir: "/srv/app", Env: []string{"PATH=/opt/app/bin:/bin", "GREETING=it's \"me\""}},
		kit.Tar(t, slices.Concat(kit.Program(t, "bash", "bin/bash"), kit.Program(t, "id", "bin/id"), []kit.Entry{
			kit.File("etc/profile", resettingProfile), kit.File("etc/profile.d/tools.sh", "PATH=$PATH:/opt/tools"),
			kit.File("data/old", ""), kit.File("data/kept", ""), kit.Folder("run/app").With(0o750, 1234, 0),
		})...),
		kit.Tar(t, append(grep, kit.File("data/.wh.old", ""))...)))
	secret := &corev1.Secret{Data: map[string][]byte{"username": []byte(kit.Username), "password": []byte(kit.Password)}}
	daemon.Create(t, secret)
	spec := v1.TemplateSpec{Source: v1.TemplateSource{Image: reference, PullSecret: secret.Name}}

	sandbox := sandboxOf(t, daemon, spec)
	equal(t, daemon.MustShell(t, sandbox, `echo "$GREETING" $PATH $PWD $(id -u) $(id -G) /data/*; : >/tmp/a >/run/app/pid; grep CapEff /proc/self/status`),
		"it's \"me\" /opt/app/bin:/bin:/opt/tools /srv/app 1234 77 /data/kept\nCapEff:\t0000000000000400\n")
	equal(t, daemon.Coppice(t.Context(), "exec", sandbox.Name, "--user", "user", "--", "bash", "-c", `: >~/a && id -un`).Must(t), "user\n")

	registry.BlobReads.Store(0)
	spec.Steps = []v1.TemplateStep{{Run: "id -u >/tmp/by"}}
	equal(t, daemon.MustShell(t, sandboxOf(t, daemon, spec), "echo $(</tmp/by)"), "1234\n")
	if reads := registry.BlobReads.Load(); reads != 1 {
		t.Errorf("a second template read %d blobs, and needs only the config", reads)
	}
}

func TestExampleServesNginxFromTheFirstRequest(t *testing.T) {
	t.Parallel()
	// It is laid out as Docker Hub's is.
	const config = `user nginx; pid /run/nginx.pid; error_log /var/log/nginx/error.log; events {}
http { access_log /var/log/nginx/access.log; server { listen 80; root /usr/share/nginx/html; } }`
	reference := kit.NewRegistry(t).Push(t, "nginx:stable", kit.Image(t, kit.Here,
		oci.Config{Env: []string{"PATH=/usr/sbin:/usr/bin:/bin"}, Cmd: []string{"nginx", "-g", "daemon off;"}},
		kit.Tar(t, append(kit.Program(t, "bash", "bin/bash"), kit.File("etc/profile", resettingProfile))...),
		kit.Tar(t, append(kit.Program(t, "nginx", "usr/sbin/nginx"),
			kit.File("etc/nginx/nginx.conf", config), kit.File("usr/share/nginx/html/index.html", "Welcome"), kit.Folder("var/lib/nginx"),
			kit.Symlink("var/log/nginx/access.log", "/dev/stdout"), kit.Symlink("var/log/nginx/error.log", "/dev/stderr"),
			kit.File("etc/passwd", "root:x:0:0::/root:/bin/bash\nnginx:x:101:101::/nonexistent:/bin/false\n"), kit.File("etc/group", "root:x:0:\nnginx:x:101:\n"),
		)...)))
	example, err := os.ReadFile(harness.Path("examples", "nginx-image", "template.yaml"))
	harness.Must(t, err)
	before, after, found := strings.Cut(string(example), "image: nginx:stable")
	if !found {
		t.Fatal("the example names another image")
	}
	daemon.Coppice(t.Context(), "apply", "-f", "-").Input(before + "image: " + reference + after).Must(t)
	sandbox := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	harness.Must(t, daemon.WaitReady(t.Context(), sandbox))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, daemon.URL, nil)
	harness.Must(t, err)
	request.Header.Set("E2b-Sandbox-Id", daemon.Coppice(t.Context(), "get", "sandbox", "web", "-o", "jsonpath={.status.sandboxID}").Must(t))
	request.Header.Set("E2b-Sandbox-Port", "80")
	response, err := daemon.HTTP.Do(request)
	harness.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	contains(t, response.Header.Get("Server"), "nginx")
	equal(t, string(page), "<h1>Served from a sandbox</h1>\n")
}
