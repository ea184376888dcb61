//go:build full

package images

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
	kit "coppice.dev/coppice/test/imagekit"
)

// saying is an image with bash, whose $SAYS is a word.
func saying(t *testing.T, word string) oci.Image {
	return kit.Image(t, kit.Here, oci.Config{Env: []string{"SAYS=" + word}}, kit.Tar(t, kit.Program(t, "bash", "bin/bash")...))
}

func served(t *testing.T, content []byte) v1.TemplateSource {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }))
	t.Cleanup(server.Close)
	return v1.TemplateSource{Archive: &v1.ArchiveSource{URL: server.URL + "/root.tar", SHA256: fmt.Sprintf("%x", sha256.Sum256(content))}}
}

func newTenant(t *testing.T, d *harness.Daemon) string {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tenant-"}}
	harness.Must(t, d.Client.Create(t.Context(), namespace))
	return namespace.Name
}

func templateIn(t *testing.T, d *harness.Daemon, namespace string, source v1.TemplateSource) *v1.Template {
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: v1.TemplateSpec{Source: source}}
	d.Create(t, template)
	return template
}

func failureOf(t *testing.T, d *harness.Daemon, template *v1.Template) string {
	t.Helper()
	return d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed)
}

func TestArchiveWithOnlyShServesTheSDKsCommands(t *testing.T) {
	t.Parallel()
	root := kit.Tar(t, append(kit.Program(t, "dash", "bin/sh"), kit.File("etc/profile", "LOGGED=in\n"+resettingProfile))...)
	sandbox := sandboxOf(t, daemon, v1.TemplateSpec{
		Source: served(t, zstd.EncodeTo(nil, root)),
		Steps:  []v1.TemplateStep{{Env: map[string]string{"PATH": "/opt/bin:/bin"}}, {Run: "echo $PATH >by-step"}},
	})
	equal(t, daemon.MustShell(t, sandbox, "read by <by-step; echo $LOGGED $USER $PWD $PATH $by"), "in user /home/user /opt/bin:/bin /opt/bin:/bin\n")
}

func TestImageWithoutAShellRunsProgramsAndSaysWhatToAdd(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "saved.tar")
	image := kit.Image(t, kit.Here, oci.Config{User: "65532"}, kit.Tar(t, kit.Program(t, "id", "app")...))
	harness.Must(t, tarball.WriteToFile(path, name.MustParseReference("app"), image))
	sandbox := sandboxOf(t, daemon, v1.TemplateSpec{Source: v1.TemplateSource{Image: path}})
	equal(t, daemon.Coppice(t.Context(), "exec", sandbox.Name, "--", "/app").Must(t), "uid=65532 gid=0(root) groups=0(root)\n")
	_, err := daemon.Shell(t.Context(), sandbox, "true")
	contains(t, fmt.Sprint(err), "neither bash nor sh", "copy a shell in")
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	t.Parallel()
	registry, tenant := kit.NewRegistry(t), newTenant(t, daemon)
	good := registry.Push(t, "private/app:1", saying(t, ""))
	foreign := registry.Push(t, "app:jail", kit.Image(t, oci.Platform{OS: "freebsd", Architecture: runtime.GOARCH}, oci.Config{}, kit.Tar(t)))
	changed := served(t, kit.Tar(t, kit.File("a", "")))
	changed.Archive.SHA256 = strings.Repeat("0", 64)
	const final, retried = "change the template", "tried again"
	for _, c := range []struct {
		namespace string
		source    v1.TemplateSource
		parts     []string
	}{
		{"", v1.TemplateSource{Image: good}, []string{"source.pullSecret", retried}},
		{"", v1.TemplateSource{Image: good, PullSecret: "absent"}, []string{`Secret "absent" does not exist`, retried}},
		{"", v1.TemplateSource{Image: foreign}, []string{"is for freebsd/", final}},
		{"", changed, []string{"should have sha256:000", final}},
		{"", served(t, zstd.EncodeTo(nil, kit.Tar(t, kit.File("zeros", string(make([]byte, 65<<20)))))), []string{"--import-limit is 64Mi", final}},
		{tenant, v1.TemplateSource{Image: good}, []string{"--source-ranges", final}},
		{tenant, changed, []string{"--source-ranges", final}},
	} {
		contains(t, failureOf(t, daemon, templateIn(t, daemon, c.namespace, c.source)), c.parts...)
	}

	// Admission may refuse these before the host does.
	path := filepath.Join(t.TempDir(), "saved.tar")
	harness.Must(t, tarball.WriteToFile(path, name.MustParseReference("app"), saying(t, "")))
	for _, source := range []v1.TemplateSource{{Image: path}, {Archive: &v1.ArchiveSource{URL: path, SHA256: changed.Archive.SHA256}}} {
		template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, GenerateName: "test-"}, Spec: v1.TemplateSpec{Source: source}}
		if err := daemon.Client.Create(t.Context(), template); err != nil {
			contains(t, err.Error(), "default")
		} else {
			contains(t, failureOf(t, daemon, template), "only the namespace default")
		}
	}
}

func TestTenantGetsOpenedRangesButNotAnothersFiles(t *testing.T) {
	t.Parallel()
	d := harness.New(t, harness.Options{Flags: []string{"--source-ranges", "127.0.0.1"}})
	source := served(t, kit.Tar(t, kit.File("private", "")))
	d.AwaitReady(t, templateIn(t, d, newTenant(t, d), source))
	source.Archive.URL = served(t, nil).Archive.URL
	contains(t, failureOf(t, d, templateIn(t, d, newTenant(t, d), source)), "has the checksum")
}

func TestCrashDuringAFetchLeavesNothingAndTheBuildStartsAgain(t *testing.T) {
	t.Parallel()
	d, registry, image := harness.New(t, harness.Options{}), kit.NewRegistry(t), saying(t, "again")
	reference := registry.Push(t, "app:1", image)
	manifest, err := image.Manifest()
	harness.Must(t, err)
	begun := make(chan struct{})
	registry.Intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex) {
			return false
		}
		registry.Intercept.Store(nil)
		_, _ = w.Write(make([]byte, 64<<10))
		close(begun)
		<-r.Context().Done()
		return true
	}))
	template := templateIn(t, d, "", v1.TemplateSource{Image: reference})
	select {
	case <-begun:
	case <-d.Exited():
		t.Fatal("the daemon ended")
	}
	d.Kill9()
	if left, _ := filepath.Glob(filepath.Join(d.Dir, "host", "*", "download-*")); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
	harness.Must(t, d.Restart(t.Context()))
	d.AwaitReady(t, template)
	equal(t, d.MustShell(t, d.NewSandbox(t, v1.SandboxSpec{Template: template.Name}), "echo $SAYS"), "again\n")
}

func TestBaseCanBeAnImageWhichIsKept(t *testing.T) {
	t.Parallel()
	registry, dir := kit.NewRegistry(t), filepath.Join(t.TempDir(), "data")
	prepare := func(image string) (string, error) {
		return daemon.Coppice(t.Context(), "prepare", "--data-dir", dir, "--base-image", image).Text()
	}
	_, err := prepare(registry.Push(t, "base:1", saying(t, "first")))
	harness.Must(t, err)
	_, err = prepare(registry.Host + "/base:mistyped")
	contains(t, fmt.Sprint(err), "--base-image", "check the name and the tag")

	registry.BlobReads.Store(0)
	d := harness.New(t, harness.Options{Dir: dir, NoImages: true})
	says := func() string { return d.MustShell(t, d.NewSandbox(t, v1.SandboxSpec{}), "echo $SAYS $USER") }
	equal(t, says(), "first user\n")
	if registry.BlobReads.Load() > 0 {
		t.Error("serve pulled what prepare had")
	}

	awaitSays := func(want string) {
		harness.Eventually(t, func() error {
			sandbox := &v1.Sandbox{}
			harness.Must(t, d.CreateSandbox(t.Context(), sandbox))
			defer d.Delete(t, sandbox)
			if got := d.MustShell(t, sandbox, "echo $SAYS"); got != want {
				return fmt.Errorf("base says %q", got)
			}
			return nil
		})
	}
	d.Options.Env = []string{"COPPICE_BASE_IMAGE=" + registry.Push(t, "base:2", saying(t, "second"))}
	harness.Must(t, d.Restart(t.Context()))
	awaitSays("second\n")

	d.Options.Env = []string{"COPPICE_BASE_IMAGE=" + registry.Host + "/base:mistyped"}
	harness.Must(t, d.Restart(t.Context()))
	base := &v1.Template{}
	base.Namespace, base.Name = "default", "base"
	contains(t, d.AwaitCondition(t, base, v1.ConditionStalled, v1.ReasonBuildFailed), "check the name and the tag")
	awaitSays("second\n")

	harness.Must(t, d.Stop())
	harness.Must(t, harness.LinkImages(filepath.Join(dir, "host", "images")))
	d.Flags = []string{"--base-image", "none"}
	harness.Must(t, d.Restart(t.Context()))
	awaitSays("\n")
}
