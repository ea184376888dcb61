package edge

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAPolicyCoversTheNextSandboxFromItsFirstPacket(t *testing.T) {
	o := newOperator(t, daemon)
	open, closed := o.helloSite(), o.helloSite()
	first := v1.SandboxSpec{Command: []string{"sh", "-c", visits(closed.IPv4, closed.IPv6, open.IPv4, open.IPv6)}}
	var sandboxes []*v1.Sandbox
	// More than the pool holds.
	for i := range 6 {
		o.policy(fmt.Sprint("r", i), "{deny: [{cidrs: [%s, '%s']}]}", closed.IPv4, closed.IPv6)
		sandboxes = append(sandboxes, o.declare(fmt.Sprint("r", i), first))
	}
	for _, sandbox := range sandboxes {
		o.Await(t, sandbox, "has run its command", func() bool { return sandbox.Status.Command != nil })
		o.mentions(sandbox.Status.Command.Output, "--++")
	}
}

func TestKubectlApplyOfABlankFieldOpensNothing(t *testing.T) {
	o := newOperator(t, daemon)
	apply := func(rule string) harness.Result {
		const manifest = "{apiVersion: coppice.dev/v1, kind: NetworkPolicy, metadata: {name: blank}, spec: {selector: %s, egress: {allow: [%s]}}}"
		result, err := o.Kubectl(t.Context(), "apply", "--validate=false", "-f", "-").Input("---\n" + fmt.Sprintf(manifest, o.selecting("a"), rule)).Result()
		harness.Must(t, err)
		return result
	}
	o.mentions(apply("{sandboxes: {matchLabels: }}").Stderr, "allow[0].sandboxes.matchLabels", "is empty")
	o.mentions(apply("{cidr: 192.0.2.1}").Stdout, "created")
	o.mentions(apply("{cidr: , ports: [443]}").Stderr, "allow[0].cidr", "is empty")
}

func TestAChangeCutsTheFlowsThatItForbidsBeforeItIsReady(t *testing.T) {
	o := newOperator(t, daemon)
	kept, direct, proxied, own := o.newFeed(), o.newFeed(), o.newFeed(), o.newFeed()
	policy := o.policy("a", "{allow: [{cidrs: [%s, %s, %s]}, {domains: [%s, %s, %s, %s]}]}",
		kept.IPv4, direct.IPv4, own.IPv4, kept.Name, direct.Name, proxied.Name, own.Name)
	sandbox := o.sandbox("a", v1.SandboxSpec{})
	for _, f := range []*feed{kept, direct, proxied, own} {
		f.openIn(sandbox)
	}
	o.change(policy, "{egress: {deny: [{cidr: %s}]}}", direct.IPv4)
	direct.isCut(kept)
	proxied.carries("second")
	o.change(policy, "{egress: {allow: [{cidrs: [%s, %s]}, {domain: %s}]}}", kept.IPv4, own.IPv4, kept.Name)
	proxied.isCut(kept)
	own.carries("second")
	o.change(sandbox, "{network: {denyOut: [%s]}}", own.IPv4)
	own.isCut(kept)
}

func TestOwnRulesNarrowAPolicyAndLabelsMoveASandboxOutOfIt(t *testing.T) {
	o := newOperator(t, daemon)
	both, onlyPolicy, onlyOwn := o.helloSite(), o.helloSite(), o.helloSite()
	sites := []any{both.IPv4, onlyPolicy.IPv4, onlyOwn.IPv4, both.IPv6}
	policy := o.policy("in", "{allow: [{cidrs: [%s, %s, '%s']}]}", both.IPv4, onlyPolicy.IPv4, both.IPv6)
	own := v1.SandboxNetwork{DenyOut: []string{"0.0.0.0/0"}, AllowOut: []string{both.IPv4.String(), onlyOwn.IPv4.String()}}
	narrow, plain := o.sandbox("in", v1.SandboxSpec{Network: own}), o.sandbox("in", v1.SandboxSpec{})
	o.reaches(narrow, "+---", sites...)
	o.reaches(plain, "++-+", sites...)
	covers := func(names ...string) {
		slices.Sort(names)
		o.Await(t, policy, fmt.Sprint("covers ", names), func() bool {
			return slices.Equal(policy.Status.Sandboxes, names) && int(policy.Status.Covered) == len(names)
		})
	}
	covers(narrow.Name, plain.Name)
	o.mentions(o.Coppice(t.Context(), "get", "netpol", policy.Name).Must(t), "COVERED", "InForce")

	o.relabel(narrow, "out")
	harness.Eventually(t, func() error { return o.reach(narrow, "+-+-", sites...) })
	covers(plain.Name)
	o.Delete(t, policy)
	o.reaches(plain, "++++", sites...)
}

func TestRulesHoldThroughPausesRestoresForksAndSchedules(t *testing.T) {
	o := newOperator(t, daemon)
	open, byPolicy, byOwn, kept, frozen := o.helloSite(), o.helloSite(), o.helloSite(), o.newFeed(), o.newFeed()
	sites := []any{open.IPv4, byPolicy.IPv4, byOwn.IPv4}
	policy := o.policy("a", "{}")
	sandbox := o.sandbox("a", v1.SandboxSpec{})
	kept.openIn(sandbox)
	frozen.openIn(sandbox)
	o.Patch(t, sandbox, fmt.Sprintf(`{"paused":true,"network":{"denyOut":["%s"]}}`, byOwn.IPv4))
	o.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonPaused)
	o.change(policy, "{egress: {deny: [{cidrs: [%s, %s]}]}}", byPolicy.IPv4, frozen.IPv4)
	frozen.lines <- "late, while it is frozen"
	o.change(sandbox, "{paused: false}")
	frozen.isCut(kept)
	o.reaches(sandbox, "+--", sites...)

	snapshot := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}
	o.Create(t, snapshot)
	o.AwaitReady(t, snapshot)
	o.change(sandbox, "{restore: {snapshot: %s}}", snapshot.Name)
	o.reaches(sandbox, "+--", sites...)
	o.reaches(o.sandbox("a", v1.SandboxSpec{Snapshot: snapshot.Name}), "+--", sites...)
	o.reaches(o.sandbox("b", v1.SandboxSpec{Snapshot: snapshot.Name, Network: v1.SandboxNetwork{Inherit: new(false)}}), "+++", sites...)

	schedule := &v1.Schedule{Spec: v1.ScheduleSpec{
		Every: &metav1.Duration{Duration: time.Second}, MaxRuns: 1, SandboxLabels: map[string]string{o.label: "a"},
		Sandbox: v1.SandboxSpec{Command: []string{"sh", "-c", visits(sites...)}},
	}}
	o.Create(t, schedule)
	o.Await(t, schedule, "has had a run", func() bool { return strings.Contains(fmt.Sprintf("%+v", schedule.Status), "+-+") })
}

func TestOnlyChosenSandboxesReachEachOther(t *testing.T) {
	o := newOperator(t, daemon)
	o.policy("server", "{default: Deny}")
	policy := o.policy("client", "{allow: [{sandboxes: %s, ports: [8000]}]}", o.selecting("server"))
	client, bystander := o.sandbox("client", v1.SandboxSpec{}), o.sandbox("bystander", helloServer)
	server := o.sandbox("server", helloServer)
	o.reaches(client, "++", serversOf(server)...)
	o.reaches(client, "--", serversOf(bystander)...)
	o.reaches(bystander, "--", serversOf(server)...)

	elsewhere := o
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other-peers"}}
	o.Create(t, namespace)
	elsewhere.namespace = namespace.Name
	o.reaches(client, "--", serversOf(elsewhere.sandbox("server", helloServer))...)
	elsewhere.policy("server", "{default: Deny}")
	o.Delete(t, namespace)

	o.change(server, "{network: {allowInternetAccess: false}}")
	o.reaches(client, "--", serversOf(server)...)
	o.relabel(bystander, "server")
	harness.Eventually(t, func() error { return o.reach(client, "++", serversOf(bystander)...) })
	o.change(policy, "{egress: {deny: [{sandboxes: {}, protocol: TCP}]}}")
	o.reaches(client, "--", serversOf(bystander)...)
	o.change(policy, "{egress: {deny: null}}")

	explain := []string{"network", "explain", client.Name, fmt.Sprint(serversOf(bystander)[0])}
	o.mentions(o.Coppice(t.Context(), explain...).Must(t), policy.Name+", egress.allow[0]")
	o.Delete(t, bystander)
	gone, err := o.Coppice(t.Context(), explain...).Result()
	harness.Must(t, err)
	o.mentions(gone.String(), "other sandboxes are closed")
}

func TestPeersThatStartDuringChangesAreAllReachedAndNoChangeWritesOne(t *testing.T) {
	o := newOperator(t, daemon)
	const egress = "{allow: [{sandboxes: %s}], deny: [{cidr: 192.0.2.%d}]}"
	policy := o.policy("a", egress, o.selecting("a"), 0)
	var peers []*v1.Sandbox
	for i := range 8 {
		peers = append(peers, o.declare("a", v1.SandboxSpec{}))
		o.Patch(t, policy, fmt.Sprintf(`{"egress":{"deny":[{"cidr":"192.0.2.%d"}]}}`, i+1))
	}
	for _, peer := range peers {
		o.AwaitReady(t, peer)
	}
	server := o.sandbox("a", helloServer)
	o.Delete(t, peers[0], peers[1])
	o.change(policy, "{egress: "+egress+"}", o.selecting("a"), 100)
	for _, peer := range peers[2:] {
		o.reaches(peer, "++", serversOf(server)...)
		version := peer.ResourceVersion
		if harness.Must(t, o.Reread(t.Context(), peer)); peer.ResourceVersion != version {
			t.Errorf("%s was written: %+v", peer.Name, peer.Status)
		}
	}
}

func TestAPolicysHTTPRulesAndBandwidthReachARunningSandbox(t *testing.T) {
	o := newOperator(t, daemon)
	site := internet.NewSite(t)
	site.ServeTLS(t, 443, sayHello)
	policy := o.policy("a", "{}")
	sandbox := o.sandbox("a", v1.SandboxSpec{Network: v1.SandboxNetwork{Bandwidths: v1.Bandwidths{Bandwidth: new(resource.MustParse("16M"))}}})
	o.change(policy, "{downloadBandwidth: 8M, egress: {http: [{domain: %s, allow: [{pathPrefix: /open/}]}]}}", site.Name)
	script := fmt.Sprintf("curl -sSm 20 https://%[1]s/open; curl -sSm 20 -o /dev/null -w ' %%{http_code}' https://%[1]s/closed", site.Name)
	o.mentions(o.MustShell(t, sandbox, script), "hello 403")

	wantLimit := func(bits uint64) {
		t.Helper()
		routes, err := netlink.RouteGet(net.ParseIP(sandbox.Status.Addresses[0]))
		harness.Must(t, err)
		queues, err := netlink.QdiscList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: routes[0].LinkIndex}})
		harness.Must(t, err)
		if !slices.ContainsFunc(queues, func(queue netlink.Qdisc) bool { bucket, ok := queue.(*netlink.Tbf); return ok && bucket.Rate*8 == bits }) {
			t.Errorf("the queues %v do not limit it to %d", queues, bits)
		}
	}
	wantLimit(8e6)
	o.change(policy, "{downloadBandwidth: 1G}")
	wantLimit(16e6)
}

func TestRulesTooComplexTogetherFailClosedAndSayWhy(t *testing.T) {
	o := newOperator(t, daemon)
	site := o.helloSite()
	half := func(from int) *v1.NetworkPolicy {
		var rules []string
		for i := from; i < from+100; i++ {
			rules = append(rules, fmt.Sprintf("{cidr: 192.0.2.%d, ports: [%d]}", i, 1000+i))
		}
		return o.policy("a", "{allow: [{cidr: %s}, %s]}", site.IPv4, strings.Join(rules, ", "))
	}
	first := half(0)
	running := o.sandbox("a", v1.SandboxSpec{})
	o.reaches(running, "+", site.IPv4)
	second := half(100)
	o.mentions(o.AwaitCondition(t, second, v1.ConditionStalled, v1.ReasonRulesNotApplied), running.Name, "over 128")
	o.reaches(running, "-", site.IPv4)
	waiting := o.declare("a", v1.SandboxSpec{})
	for _, sandbox := range []*v1.Sandbox{running, waiting} {
		o.mentions(o.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonRulesNotApplied), first.Name, second.Name)
	}
	o.Delete(t, second)
	for _, sandbox := range []*v1.Sandbox{running, waiting} {
		o.AwaitReady(t, sandbox)
		o.reaches(sandbox, "+", site.IPv4)
	}
	o.AwaitReady(t, first)
}

func TestTheProxyKeepsOffAnAddressThatTheHostHasJustGot(t *testing.T) {
	o := newOperator(t, daemon)
	site := o.helloSite()
	sandbox := o.sandbox("a", v1.SandboxSpec{Network: v1.SandboxNetwork{AllowInternetAccess: new(false), AllowOut: []string{"*." + site.Name}}})
	loopback, err := netlink.LinkByName("lo")
	harness.Must(t, err)
	internet.Name("other."+site.Name, site.IPv4)
	o.reaches(sandbox, "+", "other."+site.Name)
	for i, text := range []string{"203.0.113.77", "2001:db8:77::77"} {
		address, name := netip.MustParseAddr(text), fmt.Sprintf("host%d.%s", i, site.Name)
		added := &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice()), Flags: unix.IFA_F_NODAD}
		harness.Must(t, netlink.AddrAdd(loopback, added))
		t.Cleanup(func() { _ = netlink.AddrDel(loopback, added) })
		listener, err := net.Listen("tcp", netip.AddrPortFrom(address, 0).String())
		harness.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() { _ = http.Serve(listener, sayHello) }()
		internet.Name(name, address)
		port := listener.Addr().(*net.TCPAddr).Port
		// The name would otherwise lead to the firewall's refusal, and not to the proxy.
		o.reaches(sandbox, "-", fmt.Sprintf("%[1]s:%[2]d --resolve %[1]s:%[2]d:%[3]s", name, port, site.IPv4))
	}
}

func TestAnArchiveKeepsNetworkRulesButSendsNoSecretUnasked(t *testing.T) {
	o := newOperator(t, daemon)
	archive := harness.SmallArchive(t)
	for network, refusal := range map[*map[string]any]string{
		{"bandwidth": "1e999999999"}:                   "bandwidth",
		{"denyOut": []string{"192.0.2.0/33"}}:          "network.denyOut[0]",
		{"publish": []any{map[string]int{"port": 22}}}: "network.publish",
	} {
		archive.Snapshot["network"] = *network
		result, err := o.Coppice(t.Context(), "import", archive.File(t)).Result()
		if err != nil || result.ExitCode == 0 || !strings.Contains(result.Stderr, refusal) {
			t.Errorf("%v: %v: %s", *network, err, result)
		}
	}
	delete(archive.Snapshot, "network")
	rules := v1.SandboxNetwork{
		DenyOut: []string{"0.0.0.0/0"}, AllowOut: []string{"*.example"}, DNSServers: []string{"192.0.2.1"}, HTTPSPorts: []int32{8443},
		Inject:     []v1.HeaderInjection{{Domain: "a.example", Headers: map[string]string{"X-Key": "${e2b.secrets.KEY}"}}},
		Bandwidths: v1.Bandwidths{UploadBandwidth: new(resource.MustParse("1.5M"))},
	}
	sandbox := o.sandbox("a", v1.SandboxSpec{Snapshot: o.Import(t, archive.File(t)).Name, Network: rules})
	snapshot, file := &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: sandbox.Name}}, filepath.Join(t.TempDir(), "archive")
	o.Create(t, snapshot)
	o.AwaitReady(t, snapshot)
	o.Coppice(t.Context(), "export", snapshot.Name, file).Must(t)

	fork := o.declare("a", v1.SandboxSpec{Snapshot: o.Import(t, file).Name})
	o.mentions(o.AwaitCondition(t, fork, v1.ConditionStalled, v1.ReasonRulesNotApplied), "spec.network.inherit")
	if o.change(fork, "{network: {inherit: true}}"); !equality.Semantic.DeepEqual(fork.Status.Network, rules) {
		t.Errorf("the fork inherits %+v", fork.Status.Network)
	}
}
