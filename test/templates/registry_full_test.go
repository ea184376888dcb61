//go:build full

package templates_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const username, password = "builder", "open sesame"

// privateImage serves a few of base's programs, with root as its USER and only account, to those who log in.
func privateImage(t *testing.T) (reference string) {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if who, secret, _ := r.BasicAuth(); who != username || secret != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)

	const pack = `programs="/bin/sh /bin/bash /bin/cat /usr/bin/id /usr/bin/env"
		mkdir etc; grep ^root: /etc/passwd > etc/passwd; grep :0: /etc/group > etc/group
		tar -chzf - etc $programs $(ldd $programs | grep -o '/[^ ]*\.so[^ ]*' | sort -u) $(ls /libexec/ld-elf.so.1 2>/dev/null) 2>/dev/null | base64`
	files, err := base64.StdEncoding.DecodeString(daemon.MustShell(t, daemon.NewSandbox(t, v1.SandboxSpec{}), pack))
	harness.Must(t, err)
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil })
	harness.Must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &ociv1.ConfigFile{
		OS: runtime.GOOS, Architecture: runtime.GOARCH, Config: ociv1.Config{User: "root", Env: []string{"ORIGIN=registry"}},
	})
	harness.Must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	harness.Must(t, err)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/private/tools:1")
	harness.Must(t, err)
	harness.Must(t, remote.Write(tag, image, remote.WithAuth(&authn.Basic{Username: username, Password: password})))
	return tag.String()
}

func TestSDKsBuildFromAPrivateImage(t *testing.T) {
	runSuite(t, "images", "IMAGE="+privateImage(t), "REGISTRY_USERNAME="+username, "REGISTRY_PASSWORD="+password)
}

func TestALoginIsKeptInASecretOnlyWhileItsTemplateNeedsIt(t *testing.T) {
	t.Parallel()
	image := privateImage(t)
	request := func(secret, more string) string {
		return fmt.Sprintf(`{"name":"private","from":"oci:%s","registry":{"username":%q,"password":%q}%s}`, image, username, secret, more)
	}
	wantHeld := func(secret string, want int) {
		t.Helper()
		harness.Eventually(t, func() error {
			var list corev1.SecretList
			harness.Must(t, daemon.Client.List(t.Context(), &list, client.InNamespace("default")))
			held := 0
			for _, item := range list.Items {
				if string(item.Data["password"]) == secret && (len(item.OwnerReferences) == 0 || item.OwnerReferences[0].Name == "private") {
					held++
				}
			}
			if held != want {
				return fmt.Errorf("%d Secrets hold %q, want %d", held, secret, want)
			}
			return nil
		})
	}
	call(t, http.StatusBadRequest, "POST /templates", request("refused", `,"memoryMB":1`))
	wantHeld("refused", 0)
	wantMention(t, call(t, http.StatusBadRequest, "POST /templates", request("mistaken", "")), "template_build_failed")
	call(t, http.StatusCreated, "POST /templates", request(password, ""))
	wantHeld("mistaken", 0)
	wantHeld(password, 1)
	wantOutput(t, "private", `echo $ORIGIN $(id -un)`, "registry root")

	template := stored(t, "private")
	shown := fmt.Sprint(template, finished(t, job{ID: template.Spec.BuildID}), call(t, http.StatusOK, "GET /secrets", ""), daemon.Log())
	if strings.Contains(shown, password) {
		t.Error("the password is in the template, a log or the list of secrets")
	}
	call(t, http.StatusNoContent, "DELETE /templates/private", "")
	wantHeld(password, 0)
}
