package builds

import (
	"fmt"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
)

func TestASandboxBeginsWithItsServiceUp(t *testing.T) {
	t.Parallel()
	template := built(t, d, `
steps: [{env: {WHO: template}}]
start: 'echo $WHO >> /tmp/starts; sleep 0.2; touch /tmp/up; exec sleep 1000'
ready: test -e /tmp/up
warm: 1
`)
	const check = "cat /tmp/starts; ls /tmp/up; pgrep -xc sleep"
	awaitWarm(t, d, template, 1)
	prints(t, d, d.NewSandbox(t, v1.SandboxSpec{Template: template.Name, Env: map[string]string{"WHO": "sandbox"}}), check+"; echo $WHO", "template\n/tmp/up\n1\nsandbox")
	change(t, d, template, "warm: 0")
	awaitWarm(t, d, template, 0)
	prints(t, d, from(t, d, template), check, "template\n/tmp/up\n1")

	change(t, d, template, `start: "echo no port >&2; exit 9"`)
	contains(t, d.AwaitCondition(t, template, v1.ConditionStalled, v1.ReasonBuildFailed), "start command", "no port")
	contains(t, template.Status.Build, `"step":"finalize"`)
}

func TestAWarmInstanceWhoseServiceHasDiedIsNotHandedOut(t *testing.T) {
	t.Parallel()
	const lifetime = 3 * time.Second
	template := built(t, d, `{start: "date +%s >/tmp/began; sleep 3; exit 1", ready: test -s /tmp/began, warm: 1}`)
	awaitWarm(t, d, template, 1)
	time.Sleep(lifetime + time.Second)
	asked := time.Now().Unix()
	prints(t, d, from(t, d, template), fmt.Sprintf("echo $(($(cat /tmp/began) >= %d))", asked), "1")
}
