package state

import (
	"fmt"
	"net/http"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
)

func TestAForkHasItsSourcesProbeOnlyWithItsSourcesCommand(t *testing.T) {
	t.Parallel()
	snapshot := takeSnapshot(t, shared, shared.NewSandbox(t, v1.SandboxSpec{
		Command:        startupScript("sleep 0.5; touch /dev/shm/up"),
		ReadinessProbe: &v1.Probe{Command: []string{"test", "-e", "/dev/shm/up"}},
	}))
	prints(t, shared, forkOf(t, shared, snapshot), "ls /dev/shm", "up")
	other := shared.NewSandbox(t, v1.SandboxSpec{Snapshot: snapshot.Name, Command: []string{"true"}})
	prints(t, shared, other, "ls /dev/shm", "")
	prints(t, shared, forkOf(t, shared, takeSnapshot(t, shared, other)), "ls /dev/shm", "")
}

func TestATemplatesProbeGatesACreateThatNoPauseLeavesHanging(t *testing.T) {
	t.Parallel()
	template := &v1.Template{Spec: v1.TemplateSpec{
		Source:         v1.TemplateSource{Template: "base"},
		ReadinessProbe: &v1.Probe{Command: []string{"test", "-e", "/dev/shm/up"}},
	}}
	shared.Create(t, template)
	create := func(options string, status int) string {
		return shared.MustCall(t, http.MethodPost, "/sandboxes", fmt.Sprintf(`{"templateID":%q,%s}`, template.Name, options), status)
	}
	create(`"idleTimeout":2,"command":"sleep 4; touch /dev/shm/up"`, http.StatusCreated)
	says(t, create(`"timeout":1,"autoPause":true`, http.StatusConflict), "readiness probe", "longer timeout")
}
