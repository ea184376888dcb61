package signing

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/validate"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAPushedTemplateRunsOnAHostThatTrustsItsKey(t *testing.T) {
	t.Parallel()
	ctx, repository, greeting := t.Context(), registryHost+"/team/web", "it's \"two\"\nlines <&> é"
	original := smallTemplate(t, v1.TemplateSpec{
		Steps: []v1.TemplateStep{
			{Env: map[string]string{"GREETING": greeting}}, {User: "root"}, {Workdir: "/srv"},
			{Run: "echo built >file; chmod 4750 file; ln file hard; ln -s /etc/shadow soft; truncate -s 1M sparse; echo end >>sparse"},
		},
		Start: "echo up >/tmp/started; exec sleep 1000", Ready: "test -s /tmp/started",
		Resources: v1.Resources{CPU: new(resource.MustParse("1500m")), Memory: new(resource.MustParse("200Mi")), Processes: new(int32(100))},
	})

	builder.Coppice(ctx, "template", "push", original.Name, repository+":unsigned").Must(t)
	wantRefusal(t, strict.Coppice(ctx, "template", "pull", repository+":unsigned", "web"), "the image is not signed")
	pulled := &v1.Template{ObjectMeta: named("web")}
	strict.AwaitGone(t, pulled)

	pushed := line(t, builder.Coppice(ctx, "template", "push", original.Name, repository+":1", "--signing-key", teamKey))
	if later := line(t, coppice(ctx, "sign", repository+":unsigned", "--signing-key", teamKey)); later != pushed {
		t.Errorf("pushing and then signing gave %s, and both at once %s", later, pushed)
	}
	harness.Must(t, validate.Image(fetch(t, pushed)))
	config, err := fetch(t, pushed).ConfigFile()
	harness.Must(t, err)
	if c := config.Config; config.OS != "linux" || config.Architecture != runtime.GOARCH ||
		c.User != "root" || c.WorkingDir != "/srv" || !slices.Contains(c.Env, "GREETING="+greeting) || c.Labels["dev.coppice.start"] != original.Spec.Start {
		t.Errorf("the image's config is %+v", config)
	}

	revision := line(t, strict.Coppice(ctx, "template", "pull", repository+":1", "web"))
	harness.Must(t, strict.Reread(ctx, pulled))
	if pulled.Spec.Source.Image != pushed || pulled.Status.Revision != revision || !equality.Semantic.DeepEqual(pulled.Status.Resources, original.Status.Resources) {
		t.Errorf("pulling %s printed %s and gave %+v", pushed, revision, pulled)
	}
	const look = `echo "$GREETING"; pwd; cat /tmp/started file; stat -c '%N %a %u %h %s' file soft sparse; sha256sum sparse`
	want := builder.MustShell(t, builder.NewSandbox(t, v1.SandboxSpec{Template: original.Name}), look)
	if got := strict.MustShell(t, strict.NewSandbox(t, v1.SandboxSpec{Template: "web"}), look); got != want || !strings.HasPrefix(got, greeting) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASnapshotsArchiveEntersAStrictHostOnlyOnceSigned(t *testing.T) {
	t.Parallel()
	ctx, file := t.Context(), filepath.Join(t.TempDir(), "demo.coppice")
	source := builder.NewSandbox(t, v1.SandboxSpec{Snapshot: builder.Import(t, harness.SmallArchive(t).File(t)).Name})
	builder.MustShell(t, source, "echo mine >/tmp/file")
	builder.Coppice(ctx, "export", source.Name, file).Must(t)

	wantRefusal(t, coppice(ctx, "verify", file, "--trusted-keys", teamKey+".pub"), "is not signed")
	wantRefusal(t, strict.Coppice(ctx, "import", file, "demo"), "coppice sign FILE")
	coppice(ctx, "sign", file, "--signing-key", strangerKey).Must(t)
	wantRefusal(t, strict.Coppice(ctx, "import", file, "other"), "which is not trusted")
	strict.AwaitGone(t, &v1.Snapshot{ObjectMeta: named("demo")})

	coppice(ctx, "sign", file, "--signing-key", teamKey).Must(t)
	for _, key := range []string{teamKey, strangerKey} {
		coppice(ctx, "verify", file, "--trusted-keys", key+".pub").Must(t)
	}
	for _, d := range []*harness.Daemon{strict, builder} {
		if got := d.MustShell(t, d.NewSandbox(t, v1.SandboxSpec{Snapshot: d.Import(t, file).Name}), "cat /tmp/file"); got != "mine\n" {
			t.Errorf("the fork has %q", got)
		}
	}
}
