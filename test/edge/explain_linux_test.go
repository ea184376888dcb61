package edge

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/test/harness"
)

func TestExplainNamesTheRuleAndAgreesWithThePackets(t *testing.T) {
	t.Parallel()
	named, numbered, closed, private := internet.NewSite(t), internet.NewSite(t), internet.NewSite(t), internet.NewPrivateSite(t)
	for _, site := range []harness.Site{named, numbered, closed, private} {
		site.Serve(t, 80, sayHello)
	}
	sandbox := createByAPI(t, `"network":{"allowOut":["%s","%s","%s","*.nowhere.example"],"denyOut":["0.0.0.0/0"],
		"http":[{"domain":"%[1]s","deny":[{"pathPrefix":"/admin"},{"methods":["DELETE"]},{"headers":{"X-Debug":"*"}}]}]}`, named.Name, numbered.IPv6, private.Name)
	explain := func(wantStatus int, args ...string) string {
		t.Helper()
		result, err := daemon.Coppice(t.Context(), append([]string{"network", "explain", sandbox.Name}, args...)...).Result()
		if harness.Must(t, err); result.ExitCode != wantStatus {
			t.Errorf("explain %v: %s", args, result)
		}
		first, _, _ := strings.Cut(result.Stdout+result.Stderr, "\n")
		return first
	}
	for url, want := range map[string][2]string{
		strings.ToUpper(named.Name) + ".:80":     {"allowed", "allowOut[0]"},
		"http://me:pw@" + named.Name + "/a?b#c":  {"allowed", "allowOut[0]"},
		"http://" + named.Name + "/a/../admin/b": {"denied", "http[0]"},
		named.IPv4.String() + ":80":              {"denied", "denyOut[0]"},
		"[" + numbered.IPv6.String() + "]:80":    {"allowed", "allowOut[1]"},
		closed.Name + ":80":                      {"denied", "denyOut[0]"},
		private.Name + ":80":                     {"denied", "--open-ranges"},
		private.IPv4.String() + ":80":            {"denied", "--open-ranges"},
	} {
		wantParts(t, explain(map[string]int{"allowed": 0, "denied": 2}[want[0]], url), want[0]+": ", want[1])
		if greets(t, sandbox, url) != (want[0] == "allowed") {
			t.Errorf("%s is not %s", url, want[0])
		}
	}
	if internet.WasAsked(closed.Name) {
		t.Errorf("a query for %s has left the host", closed.Name)
	}
	wantParts(t, explain(2, "https://"+named.Name, "-X", "delete"), "http[0]")
	wantParts(t, explain(2, "https://"+named.Name, "-H", "x-debug: 1"), "http[0]")
	wantParts(t, explain(2, named.Name+":443", "--protocol", "UDP"), "denyOut[0]")
	wantParts(t, explain(0, numbered.IPv6.String(), "--protocol", "icmp"), "allowOut[1]")
	wantParts(t, explain(0, "not.nowhere.example:443"), "allowOut[3]")
	wantParts(t, explain(0, "localhost:8000"), "stays inside")
	wantParts(t, explain(0, named.Name+":80", "-o", "json"), "{")
	wantParts(t, explain(1, named.Name), "needs a port")
	wantParts(t, explain(1, "2001:db8::1:443"), "[IPv6]:PORT")
}

func TestExplainKnowsWhatAClientSaysFirst(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 22, sayHello)
	site.Serve(t, 8080, sayHello)
	site.Serve(t, 80, sayHello)
	site.ServeTLS(t, 8443, sayHello)
	listed := createByAPI(t, `"network":{"allowOut":["%s","*.unknown.example"],"denyOut":["0.0.0.0/0"]}`, site.Name)
	ruled := createByAPI(t, `"network":{"http":[{"domain":"%s","deny":[{"pathPrefix":"/admin"}]}],"rules":{"%[1]s":[{"transform":{"headers":{"A":"b"}}}]}}`, site.Name)
	for _, c := range []struct {
		from          *v1.Sandbox
		to, try, note string
		allowed       bool
	}{
		{listed, "SITE:22", "exec 3<>/dev/tcp/SITE/22; echo SSH-2.0-a >&3; grep -q HTTP <&3", "sends no name", false},
		{listed, "postgres://a.unknown.example", "exec 3<>/dev/tcp/a.unknown.example/5432", "sends no name", false},
		{listed, "http://SITE:22", "curl -sfm 20 SITE:22", "", true},
		{listed, "SITE:8080", "curl -sfm 20 SITE:8080", "only for TLS and HTTP", true},
		{ruled, "http://ADDRESS:8080", "curl -sfm 20 ADDRESS:8080", "", false},
		{ruled, "https://ADDRESS:8443", "curl -skm 20 https://ADDRESS:8443", "", false},
		{ruled, "http://SITE&method=TRACE", "curl -sfm 20 -X TRACE SITE", "", true},
		{ruled, "https://SITE:8443&method=TRACE", "curl -sfm 20 -X TRACE https://SITE:8443", "", false},
	} {
		fill := strings.NewReplacer("SITE", site.Name, "ADDRESS", site.IPv4.String()).Replace
		got := daemon.MustCall(t, http.MethodGet, routeOf(c.from, "/network/explain?to="+fill(c.to)), "", http.StatusOK)
		if !strings.HasPrefix(got, fmt.Sprint(`{"allowed":`, c.allowed)) || !strings.Contains(got, c.note) {
			t.Errorf("%s is explained as %s", c.to, got)
		}
		wantPrinted(t, c.from, "("+fill(c.try)+") &>/dev/null && printf true || printf false", fmt.Sprint(c.allowed))
	}
}

func TestExplainKnowsPoliciesPeersTheHostAndTheResolver(t *testing.T) {
	t.Parallel()
	chosen := metav1.LabelSelector{MatchLabels: map[string]string{"explained": "peer"}}
	policy := &v1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "explained"}, Spec: v1.NetworkPolicySpec{Selector: chosen, Egress: v1.Egress{
		Allow: []v1.EgressRule{{Sandboxes: &chosen}}, Deny: []v1.EgressRule{{Domain: "*.explained.example"}},
	}}}
	daemon.Create(t, policy)
	asker, peer := createByAPI(t, `"labels":{"explained":"peer"}`), createByAPI(t, `"labels":{"explained":"peer"}`)
	stranger := createByAPI(t, `"air_gapped":true`)
	resolver := strings.TrimSpace(daemon.MustShell(t, asker, `awk '$1 == "nameserver" { print $2 }' /etc/resolv.conf`)) + ":53&protocol=udp"
	for _, c := range []struct {
		from     *v1.Sandbox
		to, want string
	}{
		{asker, peer.Status.Addresses[0] + ":80", `{"allowed":true,"rule":"NetworkPolicy explained`},
		{asker, stranger.Status.Addresses[0] + ":80", `{"allowed":false,"rule":"other sandboxes are closed`},
		{asker, "a.explained.example:443", `{"allowed":false,"rule":"NetworkPolicy explained`},
		{asker, "198.18.0.1:22", `{"allowed":false,"rule":"the host's own`},
		{asker, resolver, `{"allowed":true`},
		{stranger, resolver, `{"allowed":false`},
		{stranger, "b.explained.example:443", `{"allowed":false,"rule":"spec.network.allowInternetAccess`},
	} {
		wantParts(t, daemon.MustCall(t, http.MethodGet, routeOf(c.from, "/network/explain?to="+c.to), "", http.StatusOK), c.want)
	}
	if internet.WasAsked("a.explained.example") || internet.WasAsked("b.explained.example") {
		t.Error("a query for a refused name has left the host")
	}
}

func TestDenialsAreCountedNamedAndLoggedWithinBounds(t *testing.T) {
	t.Parallel()
	site, closed, private := internet.NewSite(t), internet.NewSite(t), internet.NewPrivateSite(t)
	site.Serve(t, 80, sayHello)
	sandbox := createByAPI(t, `"network":{"allowOut":["%s"],"denyOut":["0.0.0.0/0"],"http":[{"domain":"%[1]s","allow":[{"pathPrefix":"/open"}]}]}`, site.Name)
	quiet := createByAPI(t, `"timeout":300`)
	denialsOf := func(route string) (denials hostapi.Denials) {
		daemon.MustCall(t, http.MethodGet, route, "", http.StatusOK, &denials)
		return denials
	}
	route := routeOf(sandbox, "/network/denials")
	daemon.MustShell(t, sandbox, fmt.Sprintf(`for i in 1 2 3; do echo >/dev/udp/%s/9; done
		curl -sm 20 %s; curl -sm 20 %s; curl -sm 20 '%s/%%1b%%5b2J?key=sesame'; true`, closed.IPv4, private.IPv4, closed.Name, site.Name))

	text := daemon.Coppice(t.Context(), "network", "denials", sandbox.Name).Must(t)
	log := daemon.Coppice(t.Context(), "logs", sandbox.Name).Must(t)
	for _, shown := range []string{text, log} {
		wantParts(t, shown, closed.IPv4.String()+":9", "denyOut[0]", private.IPv4.String()+":80", "--open-ranges", closed.Name, "GET /", "http[0]")
	}
	if strings.Contains(text, "\x1b") || strings.Contains(text, "sesame") {
		t.Errorf("it shows a control character or a query: %q", text)
	}
	before := denialsOf(route)
	for _, denial := range before.Recent {
		if denial.Protocol == hostapi.UDP && denial.Count != 3 {
			t.Errorf("three packets were counted as %+v", denial)
		}
	}
	if again := denialsOf(route); before.Packets < 4 || again.Packets != before.Packets || again.Requests != before.Requests {
		t.Errorf("the counts went from %+v to %+v", before, again)
	}

	daemon.MustShell(t, sandbox, fmt.Sprintf("echo >/dev/udp/%s/7", closed.IPv6))
	// The packet is read only after its rule has gone.
	daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), fmt.Sprintf(`{"denyOut":["%s"],"http":[{"domain":"%s","deny":[{"pathPrefix":"/closed"}]}]}`, closed.IPv4, site.Name), http.StatusNoContent)
	if newest := denialsOf(route).Recent[0]; newest.Port != 7 || !strings.Contains(newest.Rule, "0.0.0.0/0") {
		t.Errorf("the newest denial is %+v", newest)
	}

	const flood = 200
	daemon.MustShell(t, sandbox, fmt.Sprintf(`curl -sm 60 '%s/closed/[1-%d]' >/dev/null; for port in {1..%[2]d}; do echo >/dev/udp/%s/$port; done`, site.Name, flood, closed.IPv4))
	after := denialsOf(route)
	if after.Requests < before.Requests+flood || after.Packets < before.Packets+flood || len(after.Recent) != 64 {
		t.Errorf("after a flood: %d packets, %d requests, %d listed", after.Packets, after.Requests, len(after.Recent))
	}
	flooded := daemon.Coppice(t.Context(), "logs", sandbox.Name).Must(t)
	if lines := strings.Count(flooded, "network: denied"); lines > 32 {
		t.Errorf("the log has %d denials", lines)
	}
	for line := range strings.Lines(log) {
		if !strings.Contains(line, "network: denied") {
			wantParts(t, flooded, line)
		}
	}
	if others := denialsOf(routeOf(quiet, "/network/denials")); others.Packets+others.Requests > 0 {
		t.Errorf("a sandbox that sent nothing has %+v", others)
	}
	metrics, err := daemon.Metrics(t.Context())
	harness.Must(t, err)
	if sum := metrics.Sum("coppice_network_denials_total"); sum < 2*flood {
		t.Errorf("the metric is %v", sum)
	}
}
