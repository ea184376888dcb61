// Package signing tests the sharing of templates and snapshots between two installations, of which one requires signatures.
package signing

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	image "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var (
	// builder takes anything, and strict only what teamKey signed.
	builder, strict      *harness.Daemon
	teamKey, strangerKey string
	registryHost         string
)

func TestMain(m *testing.M) {
	code, err := runWithHosts(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runWithHosts(m *testing.M) (code int, err error) {
	ctx := context.Background()
	if err := harness.Isolated(); err != nil {
		return 0, err
	}
	// hack/isolate removes it.
	home, err := os.MkdirTemp("", "keys")
	if err != nil {
		return 0, err
	}
	if err := os.Setenv("DOCKER_CONFIG", home); err != nil {
		return 0, err
	}
	teamKey, strangerKey = filepath.Join(home, "team"), filepath.Join(home, "stranger")
	for _, key := range []string{teamKey, strangerKey} {
		if _, err := coppice(ctx, "keygen", key).Text(); err != nil {
			return 0, err
		}
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	registryHost = server.Listener.Addr().String()

	var starts errgroup.Group
	starts.Go(func() (err error) { builder, err = harness.Start(ctx, harness.Options{}); return err })
	starts.Go(func() (err error) { strict, err = harness.Start(ctx, strictOptions()); return err })
	if err = starts.Wait(); err == nil {
		code = m.Run()
	}
	for _, d := range []*harness.Daemon{builder, strict} {
		if d != nil {
			if code != 0 {
				fmt.Fprintln(os.Stderr, d.Log())
			}
			err = errors.Join(err, d.Close())
		}
	}
	return code, err
}

func strictOptions() harness.Options {
	return harness.Options{Flags: []string{"--trusted-keys", teamKey + ".pub", "--require-signatures"}}
}

// coppice is pointed at no daemon.
func coppice(ctx context.Context, args ...string) *harness.Cmd {
	return harness.Command(ctx, harness.Path("bin", "coppice"), args...)
}

func line(t *testing.T, cmd *harness.Cmd) string {
	t.Helper()
	return strings.TrimSpace(cmd.Must(t))
}

func wantRefusal(t *testing.T, cmd *harness.Cmd, want string) {
	t.Helper()
	result, err := cmd.Result()
	if err != nil || result.ExitCode != 1 || !strings.Contains(result.Stderr, want) {
		t.Errorf("%s should fail with %q, and gave %v, %v", cmd.Args[1:], want, result, err)
	}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name}
}

func reference(t *testing.T, text string) name.Reference {
	t.Helper()
	parsed, err := name.ParseReference(text)
	harness.Must(t, err)
	return parsed
}

func fetch(t *testing.T, text string) image.Image {
	t.Helper()
	found, err := remote.Image(reference(t, text))
	harness.Must(t, err)
	return found
}

// smallRoot writes a tar of a root that has a shell, and returns it as a source.
func smallRoot(t *testing.T) *v1.ArchiveSource {
	t.Helper()
	path := filepath.Join(t.TempDir(), "root.tar")
	harness.Must(t, os.WriteFile(path, harness.SmallArchive(t).Image, 0o600))
	return &v1.ArchiveSource{URL: path, SHA256: strings.Fields(harness.Command(t.Context(), "sha256sum", path).Must(t))[0]}
}

// smallTemplate is built on the builder.
func smallTemplate(t *testing.T, spec v1.TemplateSpec) *v1.Template {
	t.Helper()
	spec.Source.Archive = smallRoot(t)
	template := &v1.Template{Spec: spec}
	builder.Create(t, template)
	builder.AwaitReady(t, template)
	return template
}
