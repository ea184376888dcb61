package edge

import (
	"fmt"
	"net/http"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestSecretsAreRightAndACloneCleansUpAfterTheDaemonIsKilled(t *testing.T) {
	t.Parallel()
	own := harness.New(t, harness.Options{Flags: []string{"--subnet", "10.87.0.0/16", "--subnet6", "fd63:6f70:7087::/64"}})
	own.MustCall(t, "PUT", "/secrets/kept", `{"value":"first"}`, 201)
	spec := v1.SandboxSpec{Secrets: []string{"kept"}}
	running, paused := own.NewSandbox(t, spec), own.NewSandbox(t, spec)
	route := "/sandboxes/" + paused.Status.SandboxID
	own.MustCall(t, "POST", route+"/pause", `{}`, 204)
	own.MustCall(t, "DELETE", route+"/secrets/kept", "", 204)

	site, stalled := internet.NewSite(t), make(chan struct{}, 1)
	site.Serve(t, 80, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		stalled <- struct{}{}
		<-r.Context().Done()
	}))
	go func() {
		_, _, _ = own.Call(t.Context(), "POST", clonePath(running), cloneOptions{"repo": "http://" + site.IPv4.String() + "/a", "path": "/code", "timeout": 3}.String())
		stalled <- struct{}{}
	}()
	<-stalled
	own.Kill9()
	harness.Must(t, own.Restart(t.Context()))

	want := func(sandbox *v1.Sandbox, value, file string) {
		t.Helper()
		if got := own.MustShell(t, sandbox, `echo "$KEPT"; cat /run/coppice/secrets.env || :`); got != fmt.Sprintln(value)+file {
			t.Errorf("got %q, want %q and %q", got, value, file)
		}
	}
	own.MustCall(t, "PUT", "/secrets/kept", `{"value":"second"}`, 200)
	want(running, "second", "export KEPT='second'\n")
	own.MustCall(t, "POST", route+"/connect", `{}`, 201)
	want(paused, "", "")
	own.MustShell(t, running, `while [ -n "$(ls -A /code)" ]; do sleep 0.1; done`)
}
