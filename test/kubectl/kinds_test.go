package kubectl_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestADeletedNamespaceTakesItsSandboxesAndNoOthers(t *testing.T) {
	neighbour := newUser(t)
	neighbour.apply(sandbox("box", "{}"))
	kept := neighbour.instanceOf("box")

	u := user{t, daemon, "doomed"}
	u.refused(u.kubectl("apply -f -").Input(sandbox("box", "{}")), `namespaces "doomed" not found`)
	u.do("create namespace doomed")
	u.apply(template("own", "{source: {template: base}, warm: 1}") + sandbox("box", "{template: own}"))
	u.do("create secret generic token --from-literal=key=value")
	instance := u.instanceOf("box")
	u.mentions(u.do("describe namespace doomed"), "Status: Active")

	daemon.Kubectl(t.Context(), "delete", "namespace", "doomed", "--timeout=2m").Must(t)
	u.wantEnded(instance)
	u.do("create namespace doomed")
	u.equal(u.do("get coppice,secrets,events -o name"), "")
	u.equal(neighbour.instanceOf("box"), kept)
}

func TestAnOwnersSandboxFollowsEachCascade(t *testing.T) {
	for _, cascade := range []string{"background", "foreground", "orphan"} {
		t.Run(cascade, func(t *testing.T) {
			u := newUser(t)
			uid := u.do("create secret generic job -o jsonpath={.metadata.uid}")
			u.apply(sandbox(fmt.Sprintf("box, ownerReferences: [{apiVersion: v1, kind: Secret, name: job, uid: %s, blockOwnerDeletion: true}]", uid), "{}"))
			instance := u.instanceOf("box")
			u.do("delete secret job --timeout=2m --cascade=" + cascade)
			switch cascade {
			case "orphan":
				u.equal(u.field("sandbox/box", ".metadata.ownerReferences"), "")
				u.equal(u.instanceOf("box"), instance)
				return
			case "background":
				u.waitFor("delete", "sandbox/box")
			}
			u.equal(u.do("get sandboxes -o name"), "")
			u.wantEnded(instance)
		})
	}
}

func TestATemplateInUseWaitsForItsSandboxAndNamesIt(t *testing.T) {
	u := newUser(t)
	u.apply(template("own", "{source: {template: base}}") + sandbox("box", "{template: own}"))
	instance := u.instanceOf("box")
	u.do("delete template own --wait=false")
	u.waitFor("condition=Reconciling", "template/own")
	u.mentions(u.do("describe template own"), "InUse", "sandbox "+u.namespace+"/box")
	u.equal(u.instanceOf("box"), instance)
	u.do("delete sandbox box")
	u.waitFor("delete", "template/own")
}

func TestALeaseChangesHandsOnlyFromItsLatestVersion(t *testing.T) {
	u := newUser(t)
	u.apply("---\n{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}, spec: {holderIdentity: first, leaseDurationSeconds: 15}}")
	seen := u.do("get lease leader -o yaml")
	u.run(u.kubectl("replace -f -").Input(strings.Replace(seen, "holderIdentity: first", "holderIdentity: second", 1)))
	u.refused(u.kubectl("replace -f -").Input(strings.Replace(seen, "holderIdentity: first", "holderIdentity: third", 1)), "has been modified")
	u.mentions(u.do("get leases"), "NAME HOLDER AGE", "leader second")
	u.do("delete lease leader")
}
