package builds

import (
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestATemplatesCommandsAreUnderNetworkPolicies(t *testing.T) {
	t.Parallel()
	host := harness.NewHost(t, harness.HostOptions{Addresses: []string{"198.51.100.10/24"}})
	for _, port := range []string{"80", "81"} {
		host.Serve(t, "198.51.100.10:"+port, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, port) }))
	}
	labels := map[string]string{"builds": "held"}
	policy := &v1.NetworkPolicy{Spec: v1.NetworkPolicySpec{Selector: metav1.LabelSelector{MatchLabels: labels}}}
	d.Create(t, policy)
	d.Patch(t, policy, `{"egress": {"default": "Deny", "allow": [{"cidr": "198.51.100.10/32", "ports": [80]}]}}`)

	const try = "echo $(curl -sm5 198.51.100.10) $(curl -sm5 198.51.100.10:81)"
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: specOf(t,
		`{steps: [{run: "`+try+` > ~/step"}], ready: "`+try+` > ~/service", warm: 1}`)}
	d.Create(t, template)
	awaitWarm(t, d, template, 1)
	// The sandbox has no such label, so the hand-out changes the rules.
	prints(t, d, from(t, d, template), "cat ~/step ~/service; "+try, "80\n80\n80 81")
}
