package netrules

import (
	"net/netip"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/netpolicy"
)

func combined(t *testing.T, denyByDefault bool, own string, egresses ...string) *netpolicy.Policy {
	t.Helper()
	var network v1.SandboxNetwork
	err := yaml.UnmarshalStrict([]byte(own), &network)
	ownRules, problems := Own(nil, network)
	if err != nil || len(problems) > 0 {
		t.Fatal(err, problems)
	}
	var all []*SharedRules
	for i, egress := range egresses {
		var policy v1.NetworkPolicy
		policy.Name = string(rune('a' + i))
		err := yaml.UnmarshalStrict([]byte(egress), &policy.Spec.Egress)
		shared, problems := Shared(&policy)
		if err != nil || len(problems) > 0 {
			t.Fatal(err, problems)
		}
		all = append(all, shared)
	}
	return Combine(netpolicy.Host{}, denyByDefault, ownRules, all...)
}

func TestTheRuleThatDecidesFollowsThePrecedenceAndSaysWhereItIsWritten(t *testing.T) {
	const allow, deny, v4, v6 = "{allow: [{cidr: 192.0.2.0/24}]}", "{deny: [{ports: [25]}, {cidr: 192.0.2.7}]}", "192.0.2.7:443", "[2001:db8::1]:443"
	for _, c := range []struct {
		hostDenies bool
		own        string
		policies   []string
		to         string
		allowed    bool
		rule       string
	}{
		{false, "", nil, v4, true, netpolicy.RuleOpen},
		{false, "", []string{allow, deny}, v4, false, "NetworkPolicy b, egress.deny[1]"},
		{false, "", []string{"{default: Deny}", allow}, v4, true, "NetworkPolicy b, egress.allow[0]"},
		{false, "", []string{"{default: Allow}", "{default: Deny}", "{default: Allow}"}, v4, false, "NetworkPolicy b, egress.default"},
		{false, "", []string{allow}, v6, false, "NetworkPolicy a, egress.allow does not list it"},
		{false, "", []string{deny, "{allow: [{sandboxes: {}}]}"}, v6, true, netpolicy.RuleOpen},
		{false, "", []string{"{allow: [{cidr: 10.0.0.0/8}]}"}, "10.1.1.1:443", false, "--open-ranges"},
		{true, "", []string{deny}, v6, false, "--default-egress"},
		{true, "", []string{"{default: Allow}"}, v4, true, "NetworkPolicy a, egress.default"},
		{true, "{allowOut: [192.0.2.7]}", nil, v4, false, "--default-egress"},
		{false, "{allowOut: [192.0.2.7]}", []string{deny}, v4, false, "NetworkPolicy a, egress.deny[1]"},
		{false, "{denyOut: [192.0.2.9/24]}", []string{allow}, v4, false, "spec.network.denyOut[0] (192.0.2.0/24)"},
		{false, "{denyOut: [192.0.2.7], allowOut: [192.0.2.0/24]}", nil, v4, true, "spec.network.allowOut[0]"},
		{false, "{denyOut: [0.0.0.0/0]}", nil, v6, false, "spec.network.denyOut[0]"},
		{false, "{denyOut: ['::/0']}", nil, v4, true, netpolicy.RuleOpen},
		{false, "{denyOut: [" + strings.Repeat("192.0.2.7,", 40) + "]}", nil, v4, false, "spec.network.denyOut"},
		{false, "{allowInternetAccess: false}", nil, v4, false, "allowInternetAccess"},
		{false, "{allowInternetAccess: false, allowOut: ['*.Example.']}", nil, v6, true, "allowOut[0] (*.example)"},
	} {
		got := combined(t, c.hostDenies, c.own, c.policies...).Decide(netpolicy.Flow{Protocol: netpolicy.TCP, To: netip.MustParseAddrPort(c.to), Name: "a.example"})
		if got.Allowed != c.allowed || !strings.Contains(got.Rule, c.rule) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestTheLowestLimitHoldsInEachDirection(t *testing.T) {
	own, _ := Own(nil, v1.SandboxNetwork{Bandwidths: v1.Bandwidths{Bandwidth: new(resource.MustParse("1M")), UploadBandwidth: new(resource.MustParse("5M"))}})
	if got := own.Limits.And(Limits{}).And(Limits{Upload: 2e6, Download: 3e6}); got != (Limits{Upload: 2e6, Download: 1e6}) {
		t.Errorf("got %+v", got)
	}
}

func TestARuleThatDoesLessThanItSeemsToIsNamed(t *testing.T) {
	for egress, want := range map[string]string{
		"{deny: [{ports: [25], cidr: 0.0.0.0/0}]}":                  "egress.deny[0] names 0.0.0.0/0, which is IPv4 only",
		"{deny: [{cidr: 0.0.0.0/0}], allow: [{domain: a.example}]}": "whatever egress.allow[0] says",
		"{allow: [{cidr: 192.0.2.1}, {cidr: 10.1.0.0/16}]}":         "egress.allow[1] names 10.1.0.0",
		"{deny: [{cidr: 0.0.0.0/0}, {cidr: '::/0'}]}":               "",
		"{deny: [{ports: [25]}, {domain: a.example}], allow: [{}]}": "",
		"{default: Deny, deny: [{cidr: 0.0.0.0/0, protocol: UDP}]}": "",
	} {
		var policy v1.NetworkPolicy
		err := yaml.UnmarshalStrict([]byte(egress), &policy.Spec.Egress)
		shared, problems := Shared(&policy)
		if got := shared.Ineffective(netpolicy.Host{}); err != nil || len(problems) > 0 || !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, %v, %v", egress, got, err, problems)
		}
	}
}
