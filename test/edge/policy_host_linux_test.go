package edge

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestTheHostsSettingsAndEveryRuleOutlastTheDaemon(t *testing.T) {
	o := newOperator(t, nil)
	opened, private := internet.NewPrivateSite(t), internet.NewPrivateSite(t)
	opened.Serve(t, 80, sayHello)
	private.Serve(t, 80, sayHello)
	public, stream := o.helloSite(), o.newFeed()
	o.Daemon = harness.New(t, harness.Options{
		Flags: []string{"--subnet", "10.71.0.0/16", "--subnet6", "fd63:6f70:7071::/64", "--open-ranges", opened.IPv4.String() + ", " + opened.IPv6.String()},
		Env:   []string{"COPPICE_DEFAULT_EGRESS=deny"},
	})
	stream.operator = o
	sites := []any{public.IPv4, opened.IPv4, opened.IPv6, private.IPv4}
	unlisted := o.sandbox("unlisted", v1.SandboxSpec{Network: v1.SandboxNetwork{AllowOut: []string{public.IPv4.String()}}})
	policy := o.policy("client", "{default: Allow, allow: [{cidr: %s}, {sandboxes: %s}]}", private.IPv4, o.selecting("server"))
	client, server := o.sandbox("client", v1.SandboxSpec{}), o.sandbox("server", helloServer)
	check := func() {
		t.Helper()
		o.reaches(unlisted, "----", sites...)
		o.reaches(client, "+++-", sites...)
		o.reaches(client, "+++", append(serversOf(server), public.Name)...)
	}
	check()
	o.mentions(o.AwaitCondition(t, policy, v1.ConditionReady, v1.ReasonInForce), "egress.allow[0]", "--open-ranges")
	o.Await(t, policy, "covers the client", func() bool { return policy.Status.Covered == 1 })
	o.mentions(o.Coppice(t.Context(), "diagnose", "--data-dir", o.Dir, "--sandbox", client.Name).Must(t), "default/"+policy.Name)

	publisher := o.declare("a", v1.SandboxSpec{Network: v1.SandboxNetwork{Publish: []v1.PublishedPort{{Port: 80}}}})
	o.mentions(o.AwaitCondition(t, publisher, v1.ConditionStalled, v1.ReasonPortUnavailable), "--publish-ports")

	stream.openIn(client)
	o.MustShell(t, client, fmt.Sprintf(`(for i in $(seq 3000); do %s echo; [ -e /tmp/stop ] && break; sleep 0.02; done >>/tmp/seen) >/dev/null 2>&1 &`,
		visits(private.IPv4, serversOf(server)[0])))
	version := policy.ResourceVersion
	o.Kill9()
	harness.Must(t, o.Restart(t.Context()))
	check()
	stream.carries("second")
	if seen := o.MustShell(t, client, "touch /tmp/stop; grep .. /tmp/seen | sort -u"); seen != "-+\n" {
		t.Errorf("through the restart the client saw %q", seen)
	}
	time.Sleep(1200 * time.Millisecond)
	if harness.Must(t, o.Reread(t.Context(), policy)); policy.ResourceVersion != version {
		t.Errorf("the policy was written at rest: %+v", policy.Status)
	}
}

func TestAPublishedPortIsOneSandboxsAndKeepsItsPlace(t *testing.T) {
	o := newOperator(t, nil)
	publishing := func(hostPort int32) v1.SandboxSpec {
		spec := helloServer
		spec.Network.Publish = []v1.PublishedPort{{Port: 8000, HostPort: hostPort}}
		return spec
	}
	service, err := net.Listen("tcp", "127.0.0.1:21100")
	harness.Must(t, err)
	defer func() { _ = service.Close() }()
	o.Daemon = harness.New(t, harness.Options{Flags: []string{"--subnet", "10.72.0.0/16", "--subnet6", "fd63:6f70:7072::/64", "--publish-ports", "21100-21101"}})
	sandbox := o.sandbox("a", publishing(0))
	visitor := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: internet.DialContext, DisableKeepAlives: true}}
	answers := func() bool {
		reply, err := visitor.Get("http://198.18.0.1:21101")
		if err != nil {
			return false
		}
		defer func() { _ = reply.Body.Close() }()
		body, _ := io.ReadAll(reply.Body)
		return string(body) == "hello"
	}
	isPublished := func(sandbox *v1.Sandbox) {
		t.Helper()
		if got := fmt.Sprint(sandbox.Status.Published); got != "[{8000 TCP 21101}]" || !answers() {
			t.Fatalf("published are %s, and the port answers: %v", got, answers())
		}
	}
	isPublished(sandbox)

	o.Patch(t, sandbox, `{"paused":true,"pause":{"memory":false}}`)
	o.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
	o.Kill9()
	harness.Must(t, o.Restart(t.Context()))
	for hostPort, reason := range map[int32]string{0: "every TCP port", 21100: "in use", 21101: "another sandbox", 21102: "outside"} {
		refused := o.declare("a", publishing(hostPort))
		o.mentions(o.AwaitCondition(t, refused, v1.ConditionStalled, v1.ReasonPortUnavailable), "network.publish[0]", reason)
		o.Delete(t, refused)
	}
	if late, err := net.Listen("tcp", ":21101"); err == nil {
		_ = late.Close()
		t.Error("a service of the host's took the port")
	}
	o.change(sandbox, "{paused: false}")
	isPublished(sandbox)

	if o.change(sandbox, "{network: {publish: null}}"); answers() || sandbox.Status.Published != nil {
		t.Errorf("the port is still published: %v", sandbox.Status.Published)
	}
	next := o.sandbox("a", publishing(21101))
	isPublished(next)

	o.Patch(t, next, `{"lifecycle":{"timeout":"1s"}}`)
	o.AwaitCondition(t, next, v1.ConditionReady, v1.ReasonExpired)
	o.Patch(t, next, `{"network":{"publish":null}}`)
	o.Await(t, next, "has given its port up", func() bool { return next.Status.Published == nil })
	isPublished(o.sandbox("a", publishing(21101)))
}

func TestAMalformedNetworkSettingIsRefusedByName(t *testing.T) {
	t.Parallel()
	result, err := daemon.Coppice(t.Context(), "serve", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0",
		"--default-egress", "drop", "--open-ranges", "10.0.0/8,192.0.2.0/24,10.78.1.0/24", "--publish-ports", "9-8").Result()
	harness.Must(t, err)
	for _, part := range []string{`--default-egress "drop"`, `"10.0.0/8" must be`, "none of the private ranges", "holds only sandboxes", `--publish-ports "9-8"`} {
		if result.ExitCode == 0 || !strings.Contains(result.Stderr, part) {
			t.Errorf("%s lacks %q", result, part)
		}
	}
}
