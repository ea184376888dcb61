//go:build linux

package packages

import (
	"crypto/tls"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/authority"
)

var roots *authority.Authority

func TestEveryToolInstallsUnderADomainRuleAndWithAnInjectedCredential(t *testing.T) {
	const secured = "https://packages.test"
	files := aptRepository(t)
	for _, more := range []map[string]string{pipRepository(t), npmRepository(t), gitRepository(t)} {
		maps.Copy(files, more)
	}
	plain := http.FileServer(http.Dir(writeFiles(t, t.TempDir(), files)))
	files["npm/greeter"] = strings.ReplaceAll(files["npm/greeter"], repositories, secured)
	private := http.FileServer(http.Dir(writeFiles(t, t.TempDir(), files)))

	host := newRepositoryHost(t)
	host.Serve(t, ":80", plain)
	certificate, err := roots.Issue(time.Hour, "packages.test")
	must(t, err)
	listener, err := host.Listen("tcp", ":443")
	must(t, err)
	server := &http.Server{TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}}, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sesame" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		private.ServeHTTP(w, r)
	})}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })

	for url, inject := range map[string][]v1.HeaderInjection{
		repositories: nil,
		secured:      {{Domain: "packages.test", Headers: map[string]string{"Authorization": "Bearer sesame"}}},
	} {
		t.Run(url, func(t *testing.T) {
			t.Parallel()
			sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{AllowOut: []string{"packages.test"}, DenyOut: []string{"0.0.0.0/0"}, Inject: inject}})
			want(t, daemon.MustShell(t, sandbox, "set -e; url="+url+`
				echo "deb [trusted=yes] $url/apt ./" | sudo tee /etc/apt/sources.list >&2
				sudo apt-get update >&2; sudo apt-get install -y greeter >&2; /usr/bin/greeter
				pip install -t lib -i $url/simple $(case $url in http:*) echo --trusted-host packages.test; esac) --no-compile greeter >&2; PYTHONPATH=lib lib/bin/greeter
				npm install --no-audit --registry $url/npm greeter >&2; node_modules/.bin/greeter
				git clone $url/greeter.git; git -C greeter log --format=%s`), "hello from apt\nhello from pip\nhello from npm\nfirst\n")
		})
	}
}

// trustRoots makes the authority of the test host's HTTPS, and returns the variable with which a daemon trusts it.
func trustRoots() (variable string, err error) {
	dir, err := os.MkdirTemp("", "roots")
	if err != nil {
		return "", err
	}
	if roots, err = authority.Open(filepath.Join(dir, "key.pem"), "Test repositories"); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "ca.pem")
	return "SSL_CERT_FILE=" + path, os.WriteFile(path, roots.PEM(), 0o644)
}
