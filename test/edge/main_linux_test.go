package edge

import (
	"io"
	"log"
	"net/http"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// Tests share both, so each selects sandboxes by a label of its own and uses sites of its own.
var (
	daemon   *harness.Daemon
	internet *harness.Internet
)

func TestMain(m *testing.M) {
	var err error
	if internet, err = harness.StartInternet(); err != nil {
		log.Fatal(err)
	}
	harness.Main(m, harness.Options{Env: []string{"SSL_CERT_FILE=" + internet.CAFile, "COPPICE_PUBLISH_PORTS=20000-20999"}}, &daemon)
}

var sayHello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })

func TestASandboxWithoutRulesReachesASiteByNameInBothFamilies(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 80, sayHello)
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	if out := daemon.MustShell(t, sandbox, "curl -sS4m 20 "+site.Name+" && curl -sS6m 20 "+site.Name); out != "hellohello" {
		t.Errorf("got %q", out)
	}
}
