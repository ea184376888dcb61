package edge

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// sandboxByAPI posts a create or a fork of one, and deletes the sandbox when the test ends.
func sandboxByAPI(t *testing.T, path, body string) *v1.Sandbox {
	t.Helper()
	var made struct{ SandboxID string }
	if strings.HasSuffix(path, "/fork") {
		var forks []struct{ Sandbox struct{ SandboxID string } }
		daemon.MustCall(t, http.MethodPost, path, body, http.StatusCreated, &forks)
		made = forks[0].Sandbox
	} else {
		daemon.MustCall(t, http.MethodPost, path, body, http.StatusCreated, &made)
	}
	sandbox := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: made.SandboxID}}
	harness.Must(t, daemon.Refresh(t.Context(), sandbox))
	t.Cleanup(func() { harness.Must(t, daemon.DeleteSandbox(context.Background(), sandbox)) })
	return sandbox
}

func createByAPI(t *testing.T, options string, args ...any) *v1.Sandbox {
	t.Helper()
	return sandboxByAPI(t, "/v2/sandboxes", `{"templateID":"base",`+fmt.Sprintf(options, args...)+`}`)
}

func routeOf(sandbox *v1.Sandbox, route string) string {
	return "/sandboxes/" + sandbox.Status.SandboxID + route
}

// greets is whether sayHello answers the sandbox at a URL.
func greets(t *testing.T, sandbox *v1.Sandbox, url string) bool {
	t.Helper()
	return daemon.MustShell(t, sandbox, "curl -sgm 20 '"+url+"' || true") == "hello"
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func TestTheStockSDKsRulesHoldOnceEachCallReturns(t *testing.T) {
	t.Parallel()
	first, second := internet.NewSite(t), internet.NewSite(t)
	first.Serve(t, 80, sayHello)
	second.Serve(t, 80, sayHello)
	const script = `
		const { Sandbox, ALL_TRAFFIC } = require(process.argv[1]), [first, second, address] = process.argv.slice(2)
		const sandbox = await Sandbox.create({ network: { allowOut: [first], denyOut: [ALL_TRAFFIC] } })
		const report = async () => console.log((await sandbox.commands.run(
			[first, second, address].map((host) => 'curl -sfm 20 ' + host + ' || printf no').join('; printf ,; '))).stdout)
		await report()
		for (const network of [{ allowOut: [address], allowInternetAccess: false }, {}, { denyOut: [ALL_TRAFFIC] }]) {
			await sandbox.updateNetwork(network)
			await report()
		}
		await sandbox.kill()`
	out := daemon.Node(t.Context(), "-e", "(async () => {"+script+"})()", harness.Path("test", "node_modules", "e2b"), first.Name, second.Name, second.IPv4.String()).Must(t)
	if want := "hello,no,no\nno,no,hello\nhello,hello,hello\nno,no,no"; strings.TrimSpace(out) != want {
		t.Errorf("got:\n%s\nwant:\n%s", out, want)
	}
}

func TestAnAirGapCutsAnOpenFlowBeforeItIsAcknowledged(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	listener, err := internet.Listen("tcp", netip.AddrPortFrom(site.IPv4, 7000).String())
	harness.Must(t, err)
	defer func() { _ = listener.Close() }()
	sandbox := createByAPI(t, `"network":{"publish":[{"port":7000}]}`)
	daemon.MustShell(t, sandbox, fmt.Sprintf(`mkfifo go done; exec 3<>/dev/tcp/%s/7000; echo before >&3
		(trap '' PIPE; read <go; echo after >&3; echo >done) </dev/null &>/dev/null &`, site.IPv4))
	conn, err := listener.Accept()
	harness.Must(t, err)
	defer func() { _ = conn.Close() }()

	daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), `{"air_gapped":true}`, http.StatusNoContent)
	daemon.MustShell(t, sandbox, "echo >go; read <done")
	harness.Must(t, conn.SetReadDeadline(time.Now().Add(300*time.Millisecond)))
	if got, _ := io.ReadAll(conn); string(got) != "before\n" {
		t.Errorf("the site got %q", got)
	}
	if harness.Must(t, daemon.Refresh(t.Context(), sandbox)); len(sandbox.Status.Published) > 0 {
		t.Errorf("still published: %v", sandbox.Status.Published)
	}
}

func TestRulesSetDuringAPauseHoldFromTheResume(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 80, sayHello)
	for _, pause := range []string{`{}`, `{"memory":false}`} {
		sandbox := createByAPI(t, `"timeout":300`)
		daemon.MustCall(t, http.MethodPost, routeOf(sandbox, "/pause"), pause, http.StatusNoContent)
		daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), fmt.Sprintf(`{"denyOut":["%s"]}`, site.IPv4), http.StatusNoContent)
		wantParts(t, daemon.MustCall(t, http.MethodGet, routeOf(sandbox, "/network/explain?to="+site.IPv4.String()+":80"), "", http.StatusOK), `{"allowed":false`, "denyOut[0]")
		daemon.MustCall(t, http.MethodPost, routeOf(sandbox, "/resume"), `{}`, http.StatusCreated)
		if greets(t, sandbox, site.IPv4.String()) || !greets(t, sandbox, "["+site.IPv6.String()+"]") {
			t.Errorf("after the pause %s, the rules are not those that were set", pause)
		}
	}
}

func TestUpdatesAtOnceLeaveOneOfThemWhole(t *testing.T) {
	t.Parallel()
	sandbox, sites := createByAPI(t, `"air_gapped":true`), map[string]harness.Site{}
	var updates sync.WaitGroup
	for range 4 {
		site := internet.NewSite(t)
		site.Serve(t, 80, sayHello)
		sites[site.IPv4.String()] = site
		for body, want := range map[string]int{
			fmt.Sprintf(`{"allowOut":["%s"],"allow_internet_access":false}`, site.IPv4): http.StatusNoContent,
			`{"allowOut":["0.0.0.0/33"]}`: http.StatusBadRequest,
		} {
			updates.Go(func() {
				if code, reply, err := daemon.Call(t.Context(), http.MethodPut, routeOf(sandbox, "/network"), body); err != nil || code != want {
					t.Errorf("%s: %d %s %v", body, code, reply, err)
				}
			})
		}
	}
	updates.Wait()
	var details struct{ Network struct{ AllowOut []string } }
	daemon.MustCall(t, http.MethodGet, routeOf(sandbox, ""), "", http.StatusOK, &details)
	for address := range sites {
		if greets(t, sandbox, address) != (details.Network.AllowOut[0] == address) {
			t.Errorf("%s is not treated as allowOut %v says", address, details.Network.AllowOut)
		}
	}
}

func TestContradictoryAndMisplacedOptionsAreRefusedByName(t *testing.T) {
	t.Parallel()
	sandbox := createByAPI(t, `"labels":{"refusals":"yes"},"network":{"air_gapped":true,"bandwidth":"10M"}`)
	for options, mention := range map[string]string{
		`"air_gapped":true,"allow_internet_access":true`:         "does not go with allow_internet_access",
		`"air_gapped":true,"network":{"allowOut":["192.0.2.1"]}`: "does not go with network.allowOut",
		`"air_gapped":true,"network":{"air_gapped":false}`:       "give it once",
		`"airGapped":true`:                                                      "air_gapped",
		`"denyOut":["0.0.0.0/0"]`:                                               "belong in network",
		`"http":[{"domain":"example.org"}]`:                                     "belong in network",
		`"bandwidth":"1M"`:                                                      "belong in network",
		`"network":{"offline":false}`:                                           "network.offline is not an option",
		`"network":{"denyOut":"0.0.0.0/0"}`:                                     "network.denyOut: expected an array",
		`"network":{"bandwidth":"1e999999999"}`:                                 "network.bandwidth: expected bits a second",
		`"network":{"http":[{"domain":"a.test","alow":[{}]}]}`:                  "alow",
		`"network":{"publish":[{"port":70000}]}`:                                "network.publish[0].port",
		`"network":{"egressProxy":{"address":"a.test:1","tls":{"caCert":"a"}}}`: "network.egressProxy.tls",
		`"network":{"allowPublicTraffic":false},"secure":false`:                 "secure: false",
		`"labels":{"coppice.dev/created-by":"me"}`:                              "reserved",
		`"labels":{"a":"b c"}`:                                                  `labels[\"a\"]`,
	} {
		wantParts(t, daemon.MustCall(t, http.MethodPost, "/sandboxes", `{"templateID":"base",`+options+`}`, http.StatusBadRequest), mention)
	}
	for body, mention := range map[string]string{
		``:                               "the body is required",
		`{"network":{"denyOut":["::"]}}`: "network is not an option",
		`{"publish":[{"port":22}]}`:      "publish cannot be changed here",
		`{"allowInternetAccess":false}`:  "allow_internet_access",
		`{"air_gapped":true,"dnsServers":["192.0.2.1"]}`:                    "does not go with dnsServers",
		`{"rules":{"a.test":[{"transform":{"headers":{"A":"[hidden]"}}}]}}`: "none to keep",
	} {
		wantParts(t, daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), body, http.StatusBadRequest), mention)
	}
	wantParts(t, daemon.MustCall(t, http.MethodPost, routeOf(sandbox, "/fork"), `{"labels":{"refusals":"no"}}`, http.StatusBadRequest), "keeps its source's labels")
	wantParts(t, daemon.MustCall(t, http.MethodGet, routeOf(sandbox, ""), "", http.StatusOK), `"allowInternetAccess":false`, `"bandwidth":"10M"`)
}

func TestAPortThatTheHostRefusesIsTakenBack(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 80, sayHello)
	sandbox := createByAPI(t, `"air_gapped":true`)
	// Admission does not know which of the host's ports may be published.
	wantParts(t, daemon.MustCall(t, http.MethodPost, routeOf(sandbox, "/network/publish"), `{"port":22,"hostPort":22}`, http.StatusBadRequest), "--publish-ports")
	wantParts(t, daemon.MustCall(t, http.MethodPost, "/sandboxes", `{"templateID":"base","network":{"publish":[{"port":22,"hostPort":22}]}}`, http.StatusBadRequest), "--publish-ports")
	harness.Must(t, daemon.WaitReady(t.Context(), sandbox))
	if len(sandbox.Spec.Network.Publish) > 0 || greets(t, sandbox, site.IPv4.String()) {
		t.Errorf("the old rules are gone: %+v", sandbox.Spec.Network)
	}
}

func TestRulesThatAreTooMuchForTheFirewallAreTakenBack(t *testing.T) {
	o := newOperator(t, daemon)
	site := o.helloSite()
	// An allowed domain splits each of these into flows that pass directly and flows that the proxy decides.
	rules := []string{fmt.Sprintf("{cidr: %s, ports: [80]}", site.IPv4)}
	for i := range 80 {
		rules = append(rules, fmt.Sprintf("{cidrs: [192.0.2.%d, 198.51.100.%[1]d], protocol: TCP, ports: [%d]}", i, 1000+i))
	}
	o.AwaitReady(t, o.policy("a", "{default: Deny, allow: [%s]}", strings.Join(rules, ", ")))
	sandbox := o.sandbox("a", v1.SandboxSpec{Network: v1.SandboxNetwork{DenyOut: []string{"203.0.113.1"}}})
	const tooMuch = `{"allowOut":["192.0.2.0/24","a.example"],"denyOut":["0.0.0.0/0"]}`
	wantParts(t, daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), tooMuch, http.StatusBadRequest), "keeps its old rules", "combinations")
	o.reaches(sandbox, "+", site.IPv4)
	wantParts(t, daemon.MustCall(t, http.MethodGet, routeOf(sandbox, ""), "", http.StatusOK), `"network":{"denyOut":["203.0.113.1"]`)
}

func TestAnUpdateKeepsTheHTTPRulesThatItDoesNotMention(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 80, sayHello)
	source := createByAPI(t, `"network":{"http":[{"domain":"%s","deny":[{"pathPrefix":"/admin"}]}]}`, site.Name)
	for _, sandbox := range []*v1.Sandbox{sandboxByAPI(t, routeOf(source, "/fork"), `{}`), source} {
		for _, step := range [][2]string{{`{"denyOut":["192.0.2.1"]}`, "+-"}, {`{"air_gapped":true}`, "--"}, {`{}`, "+-"}, {`{"http":[]}`, "++"}} {
			daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), step[0], http.StatusNoContent)
			if got := daemon.MustShell(t, sandbox, visits(site.Name, site.Name+"/admin")); got != step[1] {
				t.Errorf("after %s it reaches %s, want %s", step[0], got, step[1])
			}
		}
	}
}

func TestAForkKeepsTheDenialsThatItDoesNotReplace(t *testing.T) {
	o := newOperator(t, daemon)
	first, second, third := o.helloSite().IPv4, o.helloSite().IPv4, o.helloSite().IPv4
	listed := createByAPI(t, `"network":{"allowOut":["%s"],"denyOut":["0.0.0.0/0"]}`, first)
	offline := createByAPI(t, `"allow_internet_access":false`)
	for _, c := range []struct {
		source        *v1.Sandbox
		network, want string
	}{
		{listed, fmt.Sprintf(`{"allowOut":["%s"]}`, second), "-+-"},
		{listed, `{"denyOut":["0.0.0.0/0"]}`, "---"},
		{listed, `{"allow_internet_access":true}`, "+++"},
		{offline, fmt.Sprintf(`{"allowOut":["%s"]}`, second), "-+-"},
		{offline, fmt.Sprintf(`{"denyOut":["%s"]}`, second), "---"},
	} {
		if err := o.reach(sandboxByAPI(t, routeOf(c.source, "/fork"), `{"network":`+c.network+`}`), c.want, first, second, third); err != nil {
			t.Errorf("with %s: %v", c.network, err)
		}
	}
}

func TestAnUnrelatedProblemDoesNotHoldUpAnUpdate(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 80, sayHello)
	sandbox := createByAPI(t, `"timeout":300`)
	daemon.Patch(t, sandbox, `{"network":{"publish":[{"port":22,"hostPort":22}]}}`)
	daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), `{"allow_internet_access":false}`, http.StatusNoContent)
	if greets(t, sandbox, site.IPv4.String()) {
		t.Error("the sandbox is still open")
	}
}

func TestNoForkSlipsOutOfAPolicyThatSelectsByMetadata(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.Serve(t, 80, sayHello)
	policy := &v1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "by-metadata"}, Spec: v1.NetworkPolicySpec{
		Selector: metav1.LabelSelector{MatchLabels: map[string]string{"by-metadata": "closed"}},
		Egress:   v1.Egress{Deny: []v1.EgressRule{{CIDR: site.IPv4.String()}}},
	}}
	daemon.Create(t, policy)
	daemon.AwaitReady(t, policy)
	source := createByAPI(t, `"metadata":{"by-metadata":"closed"}`)
	daemon.MustCall(t, http.MethodPost, routeOf(source, "/snapshots"), `{"name":"by-metadata"}`, http.StatusCreated)
	const otherMetadata = `"metadata":{"by-metadata":"open"}`
	for name, sandbox := range map[string]*v1.Sandbox{
		"the source":                 source,
		"a fork":                     sandboxByAPI(t, routeOf(source, "/fork"), "{"+otherMetadata+"}"),
		"a fork of the snapshot":     sandboxByAPI(t, "/snapshots/by-metadata/fork", "{"+otherMetadata+"}"),
		"a create from the snapshot": sandboxByAPI(t, "/v2/sandboxes", `{"templateID":"by-metadata"}`),
	} {
		if greets(t, sandbox, site.IPv4.String()) {
			t.Errorf("%s reaches the site, with the labels %v", name, sandbox.Labels)
		}
	}
	if relabelled := sandboxByAPI(t, "/v2/sandboxes", `{"templateID":"by-metadata",`+otherMetadata+`}`); !greets(t, relabelled, site.IPv4.String()) {
		t.Errorf("a create's own label does not go before its snapshot's: %v", relabelled.Labels)
	}
}

func TestLabelsReachASchedulesRunsAndCountInAnIdempotencyKey(t *testing.T) {
	t.Parallel()
	var made struct{ ScheduleID string }
	daemon.MustCall(t, http.MethodPost, "/schedules",
		`{"cron":"0 0 29 2 *","sandbox":{"templateID":"base","command":"true","metadata":{"a":"b"},"labels":{"c":"d"}}}`, http.StatusCreated, &made)
	schedule := &v1.Schedule{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: made.ScheduleID}}
	harness.Must(t, daemon.Reread(t.Context(), schedule))
	if got := fmt.Sprint(schedule.Spec.SandboxLabels); got != "map[a:b c:d]" {
		t.Errorf("its runs get the labels %s", got)
	}
	daemon.Delete(t, schedule)
	wantParts(t, daemon.MustCall(t, http.MethodPost, "/schedules",
		`{"cron":"0 0 29 2 *","sandbox":{"templateID":"base","command":"true","network":{"denyOut":["a.test"]}}}`, http.StatusBadRequest), `"sandbox.network.denyOut[0]`)

	for _, try := range []struct {
		label string
		want  int
	}{{"a", http.StatusCreated}, {"a", http.StatusCreated}, {"b", http.StatusConflict}} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, daemon.URL+"/sandboxes", strings.NewReader(`{"templateID":"base","timeout":60,"labels":{"try":"`+try.label+`"}}`))
		harness.Must(t, err)
		request.Header = http.Header{"X-Api-Key": {daemon.APIKey}, "Idempotency-Key": {"labelled"}}
		response, err := daemon.HTTP.Do(request)
		harness.Must(t, err)
		if _ = response.Body.Close(); response.StatusCode != try.want {
			t.Errorf("%+v: %s", try, response.Status)
		}
	}
}

func TestACredentialURLIsMadeOnlyForAnUpstreamWithInjectedHeaders(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.ServeTLS(t, 443, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.URL.Path+" "+r.Header.Get("X-Key"))
	}))
	const rules = `{"rules":{"%s":[{"transform":{"headers":{"X-Key":"%s"}}}]}}`
	sandbox := createByAPI(t, `"network":`+rules, site.Name, "sesame")
	// A client may send back what it was shown.
	daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), fmt.Sprintf(rules, site.Name, "[hidden]"), http.StatusNoContent)

	var made struct {
		URL       string
		ExpiresAt time.Time
	}
	route := routeOf(sandbox, "/credential-proxy")
	daemon.MustCall(t, http.MethodPost, route, `{"upstream":"https://`+strings.ToUpper(site.Name)+`/","ttl":"10m"}`, http.StatusCreated, &made)
	if left := time.Until(made.ExpiresAt); left > 10*time.Minute+time.Second || left < 8*time.Minute {
		t.Errorf("it expires in %v", left)
	}
	if out := daemon.MustShell(t, sandbox, "curl -sSm 20 "+made.URL+"/v1/models"); out != "/v1/models sesame" {
		t.Errorf("got %q", out)
	}
	for body, mention := range map[string]string{
		`{}`:                           "upstream is required",
		`{"upstream":"other.example"}`: "no rule injects headers for other.example",
		`{"upstream":"` + site.Name + `","ttl":"25h"}`: "ttl",
		`{"upstream":"` + site.Name + `","tll":60}`:    "tll",
	} {
		wantParts(t, daemon.MustCall(t, http.MethodPost, route, body, http.StatusBadRequest), mention)
	}
}

func TestTheCommandLinePublishesAPortOfALiveSandbox(t *testing.T) {
	t.Parallel()
	sandbox := createByAPI(t, `"command":"python3 -m http.server 8000","readinessProbe":{"tcp":{"port":8000}}`)
	publish := func() string {
		return strings.TrimSpace(daemon.Coppice(t.Context(), "network", "publish", sandbox.Name, "8000").Must(t))
	}
	hostPort := publish()
	daemon.MustCall(t, http.MethodPut, routeOf(sandbox, "/network"), `{"denyOut":["192.0.2.1"]}`, http.StatusNoContent)
	if again := publish(); again != hostPort {
		t.Errorf("the host's port went from %s to %s", hostPort, again)
	}
	wantParts(t, daemon.MustCall(t, http.MethodGet, routeOf(sandbox, ""), "", http.StatusOK), `"publish":[{"port":8000,"protocol":"TCP","hostPort":`+hostPort)
	ask := func() (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		conn, err := internet.DialContext(ctx, "tcp", net.JoinHostPort("198.18.0.1", hostPort))
		if err != nil {
			return "", err
		}
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
		return bufio.NewReader(conn).ReadString('\n')
	}
	if line, err := ask(); !strings.Contains(line, "200") {
		t.Errorf("the published port gave %q, %v", line, err)
	}
	daemon.Coppice(t.Context(), "network", "unpublish", sandbox.Name, "8000/tcp").Must(t)
	if line, err := ask(); err == nil {
		t.Errorf("the closed port gave %q", line)
	}
	wantParts(t, daemon.MustCall(t, http.MethodDelete, routeOf(sandbox, "/network/publish?port=8000"), "", http.StatusNotFound), "not published")
}
