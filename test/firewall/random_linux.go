package firewall

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/netpolicy"
)

// CheckRandom changes one link from policy to random policy, and compares real packets with Flatten and Decide.
func CheckRandom(t *testing.T, host Host, seed uint64, count int) {
	w, random := newWorld(t, host), rand.New(rand.NewPCG(seed, seed))
	var flows []flow
	for _, to := range []string{"site", "first", "far", "office", "lab", "host", "peer", "stranger"} {
		flows = append(flows, w.flowsOf(t, fmt.Sprintf("tcp %[1]s:80, tcp %[1]s:443, tcp %[1]s:501, udp %[1]s:443, udp %[1]s:500, icmp %[1]s, other %[1]s", to))...)
	}
	for i := 0; i < count && !t.Failed(); i++ {
		c := tableCase{rules: randomRules(random)}
		policy := w.compile(t, c.rules)
		if old := w.instances["self"].link.Policy.Filter; old != nil && random.IntN(2) == 0 {
			policy.Filter.ID = old.ID
		}
		var expected []expectation
		for _, f := range flows {
			want := direct
			if passage, passes := netpolicy.Passes(policy.Filter.Passages, f.Flow); !passes || f.owner == w.host {
				want = refused
			} else if passage.Proxied {
				want = proxied
			}
			expected = append(expected, expectation{f, want})
		}
		// The two layers may each allow a name that the other does not, and then the proxy refuses all.
		w.compareWithDecide(t, c, slices.DeleteFunc(slices.Clone(expected), func(e expectation) bool { return e.want == proxied }))
		w.set(t, policies{"self": policy})
		if w.probe(t, expected); t.Failed() {
			t.Logf("policy %d of seed %d is %+v", i, seed, c.rules)
		}
	}
	w.settle(t)
}

func randomRules(random *rand.Rand) rules {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	layer := func() string {
		var lines []string
		for range random.IntN(5) {
			to := pick("", "site", "far first", "0.0.0.0/0", "::/0", "198.51.100.0/28 2001:db8::/32", "10.0.0.0/8 fc00::/7", "peer", "peer stranger", "a.example", "*.a.example")
			protocol := pick("", "", "tcp", "udp", "icmp", "tcp udp")
			if strings.HasSuffix(to, ".example") {
				protocol = ""
			}
			lines = append(lines, strings.Join([]string{pick("allow", "allow", "deny"), to, protocol, pick("", "", "443", "80 400-500", "501-65535")}, " "))
		}
		return strings.Join(append(lines, pick("", "", "default-deny")), ";")
	}
	return rules{
		shared: layer(), own: layer(), opened: pick("", "10.1.0.0/16 fd00:1::/64", "10.0.0.0/8 fc00::/7"),
		readsRequests: random.IntN(10) == 0, relay: random.IntN(10) == 0,
	}
}
