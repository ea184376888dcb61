//go:build full

package signing

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	image "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// places puts an image in each kind of place that source.image can name.
func places(t *testing.T, tag string, stored image.Image) []string {
	t.Helper()
	inRegistry, folder, tar := registryHost+"/places:"+tag, filepath.Join(t.TempDir(), "layout"), filepath.Join(t.TempDir(), "image.tar")
	harness.Must(t, remote.Write(reference(t, inRegistry), stored))
	_, err := layout.Write(folder, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: stored}))
	harness.Must(t, err)
	harness.Must(t, tarball.WriteToFile(tar, reference(t, inRegistry), stored))
	return []string{inRegistry, folder, tar}
}

func wantStalled(t *testing.T, d *harness.Daemon, source v1.TemplateSource, want string) {
	t.Helper()
	template := &v1.Template{Spec: v1.TemplateSpec{Source: source}}
	d.Create(t, template)
	if message := d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed); !strings.Contains(message, want) || template.Status.Revision != "" {
		t.Errorf("%+v should be refused with %q, and has %+v", source, want, template.Status)
	}
	d.Delete(t, template)
}

func wantReady(t *testing.T, d *harness.Daemon, source v1.TemplateSource) {
	t.Helper()
	template := &v1.Template{Spec: v1.TemplateSpec{Source: source}}
	d.Create(t, template)
	d.AwaitReady(t, template)
}

// underConfig has one image's config, byte for byte, over another's layers.
type underConfig struct {
	image.Image
	config image.Image
}

func (u underConfig) RawConfigFile() ([]byte, error)  { return u.config.RawConfigFile() }
func (u underConfig) ConfigName() (image.Hash, error) { return u.config.ConfigName() }
func (u underConfig) Digest() (image.Hash, error)     { return partial.Digest(u) }
func (u underConfig) Size() (int64, error)            { return partial.Size(u) }
func (u underConfig) RawManifest() ([]byte, error)    { return partial.RawManifest(u) }

func (u underConfig) Manifest() (*image.Manifest, error) {
	layers, err := u.Image.Manifest()
	if err != nil {
		return nil, err
	}
	described, err := u.config.Manifest()
	if err != nil {
		return nil, err
	}
	layers.Config = described.Config
	return layers, nil
}

func TestAnImageIsCheckedInARegistryALayoutAndATar(t *testing.T) {
	ctx, template := t.Context(), smallTemplate(t, v1.TemplateSpec{Steps: []v1.TemplateStep{{Env: map[string]string{"CASE": "places"}}}})
	push := func(args ...string) image.Image {
		return fetch(t, line(t, builder.Coppice(ctx, slices.Concat([]string{"template", "push", template.Name, registryHost + "/places"}, args)...)))
	}
	signed := push("--signing-key", teamKey)
	config, err := signed.ConfigFile()
	harness.Must(t, err)
	config.Config.Labels["dev.coppice.start"] = "echo other"
	otherStart, err := mutate.ConfigFile(signed, config)
	harness.Must(t, err)
	otherFiles, err := random.Image(100, 1)
	harness.Must(t, err)

	check := keepsNothingNew(t, strict)
	for tag, c := range map[string]struct {
		image image.Image
		want  string
	}{
		"unsigned": {push(), "is not signed"},
		"stranger": {push("--signing-key", strangerKey), "which is not trusted"},
		"start":    {otherStart, "is not what the key"},
		"files":    {underConfig{otherFiles, signed}, "is not the one that was meant"},
	} {
		for _, place := range places(t, tag, c.image) {
			wantRefusal(t, coppice(ctx, "verify", place, "--trusted-keys", teamKey+".pub"), c.want)
			wantStalled(t, strict, v1.TemplateSource{Image: place}, c.want)
			check()
		}
	}
	for _, place := range places(t, "signed", signed) {
		coppice(ctx, "verify", place, "--trusted-keys", teamKey+".pub").Must(t)
		wantReady(t, strict, v1.TemplateSource{Image: place})
	}
	// That the host has its files now does not let the unsigned one in.
	wantStalled(t, strict, v1.TemplateSource{Image: registryHost + "/places:unsigned"}, "is not signed")
}

func TestATarOfARootNeedsItsSignatureInTheSpec(t *testing.T) {
	ctx, root, check := t.Context(), smallRoot(t), keepsNothingNew(t, strict)
	wantStalled(t, strict, v1.TemplateSource{Archive: root}, "source.archive.signature")
	wantRefusal(t, coppice(ctx, "verify", root.URL, "--trusted-keys", teamKey+".pub"), "is not signed")
	coppice(ctx, "sign", root.URL, "--signing-key", teamKey).Must(t)
	coppice(ctx, "verify", root.URL, "--trusted-keys", teamKey+".pub").Must(t)
	root.Signature = harness.Command(ctx, "cat", root.URL+".sig").Must(t)

	other := smallRoot(t)
	sum := harness.Command(ctx, "sh", "-ec", `echo >>"$0"; sha256sum "$0"`, other.URL).Must(t)
	other.Signature = root.Signature
	wantStalled(t, strict, v1.TemplateSource{Archive: other}, "is not the one that was meant")
	other.SHA256 = strings.Fields(sum)[0]
	wantStalled(t, strict, v1.TemplateSource{Archive: other}, "is not what the key")
	check()
	wantReady(t, strict, v1.TemplateSource{Archive: root})
}

func TestAnArchiveUnderAnothersSignatureLeavesNothing(t *testing.T) {
	ctx, d := t.Context(), harness.New(t, strictOptions())
	read := func(a *harness.Archive) []byte {
		whole, err := os.ReadFile(a.File(t))
		harness.Must(t, err)
		return whole
	}
	signed := coppice(ctx, "sign", "-", "--signing-key", teamKey).Input(string(read(harness.SmallArchive(t)))).Must(t)
	coppice(ctx, "verify", "-", "--trusted-keys", teamKey+".pub").Input(signed).Must(t)
	seal, _, _ := strings.Cut(signed, "\n")
	otherImage, otherCommand := harness.SmallArchive(t), harness.SmallArchive(t)
	otherImage.Image = bytes.ReplaceAll(otherImage.Image, []byte("shipped\n"), []byte("changed\n"))
	otherCommand.Snapshot["command"] = []string{"sleep", "1"}

	check := keepsNothingNew(t, d)
	for _, other := range []*harness.Archive{otherImage, otherCommand} {
		forged := seal + "\n" + string(read(other))
		wantRefusal(t, coppice(ctx, "verify", "-", "--trusted-keys", teamKey+".pub").Input(forged), "has changed since it was signed")
		if reply := d.MustCall(t, http.MethodPost, "/snapshots/import", forged, http.StatusForbidden); !strings.Contains(reply, "has changed since it was signed") {
			t.Errorf("the reply is %s", reply)
		}
		check()
		d.AwaitStored(t, 0)
	}
	d.Coppice(ctx, "import", "-").Input(signed).Must(t)
}

func TestARefusedTemplateIsBuiltOnceItsKeyIsTrusted(t *testing.T) {
	ctx, d := t.Context(), harness.New(t, strictOptions())
	pushed := line(t, builder.Coppice(ctx, "template", "push", smallTemplate(t, v1.TemplateSpec{}).Name, registryHost+"/later", "--signing-key", strangerKey))
	template := &v1.Template{Spec: v1.TemplateSpec{Source: v1.TemplateSource{Image: pushed}}}
	d.Create(t, template)
	d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed)
	d.Flags = append(d.Flags, "--trusted-keys", strangerKey+".pub")
	harness.Must(t, d.Restart(ctx))
	d.AwaitReady(t, template)
}

func TestADaemonDoesNotStartWithKeysThatItCannotUse(t *testing.T) {
	serve := func(flags ...string) *harness.Cmd {
		return coppice(t.Context(), append([]string{"serve", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0"}, flags...)...)
	}
	wantRefusal(t, serve("--require-signatures"), "needs --trusted-keys")
	wantRefusal(t, serve("--trusted-keys", teamKey), "it is a private key")
}

// keepsNothingNew returns a check that a host has no image, whole or in part, beyond those that it has now.
func keepsNothingNew(t *testing.T, d *harness.Daemon) (check func()) {
	list := func() []string {
		return strings.Fields(harness.Command(t.Context(), "ls", "-A", filepath.Join(d.Dir, "host", "images")).Must(t))
	}
	before := strings.Join(list(), " ")
	return func() {
		t.Helper()
		for _, entry := range list() {
			if !strings.Contains(before, entry) && !strings.HasSuffix(entry, "lock") {
				t.Errorf("the host has kept %s, beside %s", entry, before)
			}
		}
	}
}

func TestAnImageForBaseIsCheckedByTheDaemonAndByPrepare(t *testing.T) {
	ctx, template, tar := t.Context(), smallTemplate(t, v1.TemplateSpec{}), filepath.Join(t.TempDir(), "base.tar")
	builder.Coppice(ctx, "template", "push", template.Name, tar).Must(t)
	d := harness.New(t, harness.Options{NoImages: true, Flags: append(strictOptions().Flags, "--base-image", tar)})
	base := &v1.Template{ObjectMeta: named("base")}
	if message := d.AwaitCondition(t, base, v1.ConditionStalled, v1.ReasonBuildFailed); !strings.Contains(message, "is not signed") {
		t.Errorf("base says: %s", message)
	}
	harness.Must(t, d.Stop())
	wantRefusal(t, d.Coppice(ctx, "prepare", "base"), "is not signed")
	coppice(ctx, "sign", tar, tar, "--signing-key", teamKey).Must(t)
	harness.Must(t, d.Restart(ctx))
	d.AwaitReady(t, base)
}
