package builds

import (
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
)

func TestTheOldPoolServesUntilTheNewOneIsFull(t *testing.T) {
	t.Parallel()
	template := built(t, d, `{steps: [{env: {V: old}}], warm: 2}`)
	awaitWarm(t, d, template, 2)
	old := template.Status.Revision
	change(t, d, template, `{steps: [{env: {V: new}}], ready: "sleep 1"}`)
	d.AwaitCondition(t, template, v1.ConditionReconciling, v1.ReasonRollingOut)
	if template.Status.Revision != old || template.Status.Warm != 2 || template.Status.Build.Phase != v1.BuildBuilding {
		t.Errorf("meanwhile it has %+v", template.Status)
	}
	if d.AwaitReady(t, template); template.Status.Revision == old || template.Status.Warm != 2 {
		t.Errorf("at the switch it has %+v", template.Status)
	}
	for range 3 {
		prints(t, d, from(t, d, template), "echo $V", "new")
	}
}

func TestAPoolWithARangeFollowsDemand(t *testing.T) {
	t.Parallel()
	template := create(t, d, `{warm: 1, maxWarm: 3}`)
	awaitWarm(t, d, template, 1)
	// However they fall across two spells, one has more than the range allows.
	for range 8 {
		d.Create(t, &v1.Sandbox{Spec: v1.SandboxSpec{Template: template.Name}})
	}
	awaitWarm(t, d, template, 3)
}
