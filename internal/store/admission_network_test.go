package store

import (
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// credential stands wherever a message must not repeat a value.
const credential = "hunter2"

func (f *fixture) stored(kind, name, spec string) (*unstructured.Unstructured, error) {
	f.Helper()
	object := &unstructured.Unstructured{}
	f.must(object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"coppice.dev/v1","kind":%q,"metadata":{"namespace":"default","name":%q},"spec":%s}`, kind, name, spec)))
	return object, f.client.Create(f.ctx, object)
}

// refusedAndKept merges each case's first text, within wrap, into the spec. The rest are parts of the refusal.
func (f *fixture) refusedAndKept(object *unstructured.Unstructured, wrap string, cases [][]string) {
	f.Helper()
	before := object.DeepCopy()
	for _, c := range cases {
		err := f.merge(object, fmt.Sprintf(`{"spec":`+wrap+`}`, c[0]))
		for _, fragment := range c[1:] {
			if err == nil || !strings.Contains(err.Error(), fragment) || strings.Contains(err.Error(), credential) || len(err.Error()) > 4096 {
				f.Errorf("%s %.100s: got %.400v, want %q", object.GetKind(), c[0], err, fragment)
			}
		}
	}
	f.must(f.client.Get(f.ctx, client.ObjectKeyFromObject(object), object))
	if !reflect.DeepEqual(object.Object["spec"], before.Object["spec"]) {
		f.Errorf("the spec became %.400v", object.Object["spec"])
	}
}

func listOf(count int, entry func(i int) string) string {
	entries := make([]string, count)
	for i := range entries {
		entries[i] = entry(i)
	}
	return "[" + strings.Join(entries, ",") + "]"
}

func TestMalformedOwnRulesAreRefusedByNameAndTheOldOnesStay(t *testing.T) {
	f := newFixture(t)
	inject := func(name, value string) string {
		return fmt.Sprintf(`{"inject":[{"domain":"a.example","headers":{%q:%q}}]}`, name, value)
	}
	match := func(entry string) string { return `{"http":[{"domain":"a.example","allow":[` + entry + `]}]}` }
	cases := [][]string{
		{`{"denyOut":["192.0.2.0/33"]}`, "network.denyOut[0]", `"192.0.2.0/33"`, "CIDR"},
		{`{"denyOut":["example.org"]}`, "denyOut[0]", "only a NetworkPolicy"},
		{`{"denyOut":["::ffff:192.0.2.1"]}`, "write it as IPv4"},
		{`{"denyOut":"192.0.2.1"}`, "network.denyOut", "must be a list"},
		{`{"denyOut":[7]}`, "denyOut[0]", "string"},
		{`{"denyOut":` + listOf(4000, func(int) string { return `"x"` }) + `}`, "denyOut[9]"},
		{`{"denyOut":` + listOf(4097, func(int) string { return `"192.0.2.1"` }) + `}`, "limit is 4096"},
		{`{"allowOut":["192.0.2.1","192.0.2.256"]}`, "allowOut[1]", `"192.0.2.256"`},
		{`{"allowOut":["example.org"]}`, "allowOut[0]", "add 0.0.0.0/0"},
		{`{"allowOut":["https://me:hunter2@example.org/x"]}`, "allowOut[0]", "no scheme"},
		{`{"allowOut":["a.*.example"]}`, `"a.*.example"`},
		{`{"allowOut":["example.org:443"]}`, "port"},
		{`{"allowOut":[""]}`, "allowOut[0]"},
		{`{"dnsServers":["dns.example"]}`, "dnsServers[0]", `"dns.example"`},
		{inject("host", credential), "inject[0].headers", `"host"`},
		{inject("Transfer-Encoding", credential), `"Transfer-Encoding"`},
		{inject("Authorization: hunter2", ""), `"Authorization:..."`},
		{inject("X-Key", "hunter2\r\nHost: b"), "headers[X-Key]", "line break"},
		{inject("X-Key", strings.Repeat(credential, 300)), "headers[X-Key]", "limit is 2048"},
		{inject("X-Key", "hunter2${e2b.secrets.KEY"), "closing brace"},
		{inject("X-Key", "${e2b.secrets.hunter2!}"), "a secret's name"},
		{inject("X-Key", "hunter2${e2b.secret.KEY}"), "placeholder"},
		{`{"inject":[{"domain":"a.example","headers":{"X-Key":"hunter2","x-key":"b"}}]}`, "twice"},
		{`{"inject":[{"domain":"a.example","headers":{}},{"domain":"A.example.","headers":{}}]}`, "inject[1].domain", "twice"},
		{`{"inject":[{"domain":"*","headers":{}}]}`, "any server"},
		{`{"inject":[{"domain":"192.0.2.1","headers":{}}]}`, "not an address"},
		{`{"http":[{"domain":"a.example"}]}`, "http[0]", "allow or in deny"},
		{match(`{"methods":["GET, POST"]}`), "allow[0].methods[0]", `"GET, POST"`},
		{match(`{"methods":[]}`), "allow[0].methods", "is empty"},
		{match(`{"pathPrefix":"v1"}`), "pathPrefix", `"v1"`},
		{match(`{"pathPrefix":"/v1/*"}`), "no wildcards"},
		{match(`{"pathPrefix":"/v1/%2e%2e/admin"}`), "two dots"},
		{match(`{"headers":{"X-Key":"${e2b.secrets.KEY}"}}`), "cannot refer"},
		{`{"egressProxy":{"address":"proxy.example"}}`, "egressProxy.address", `"proxy.example"`},
		{`{"egressProxy":{"address":"socks5://me:hunter2@proxy.example:1080"}}`, "fields of their own"},
		{`{"egressProxy":{"address":"proxy.example:1080","password":"hunter2"}}`, "needs a username"},
		{`{"egressProxy":{"address":"proxy.example:1080","username":"me","password":"` + strings.Repeat(credential, 40) + `"}}`, "password", "255"},
		{`{"egressProxy":{"address":"proxy.example:1080","tls":{"caCert":"hunter2"}}}`, "tls.caCert", "PEM"},
		{`{"bandwidth":"100Mbps"}`, "network.bandwidth", "write 100M"},
		{`{"uploadBandwidth":"100m"}`, "uploadBandwidth", "write 100M"},
		{`{"bandwidth":"10MB"}`, "bits a second"},
		{`{"downloadBandwidth":"1e999999999"}`, "between 10k and 100G"},
		{`{"bandwidth":0}`, "between"},
		{`{"maskRequestHost":"http://localhost"}`, "maskRequestHost", `"http://localhost"`},
		{`{"maskRequestHost":"localhost:${port}"}`, "${PORT}"},
		{`{"maskRequestHost":"bücher.example"}`, "ASCII"},
		{`{"httpsPorts":[443,70000]}`, "httpsPorts[1]", "70000"},
		{`{"httpsPorts":[49983]}`, "agent"},
		{`{"publish":[{"port":0}]}`, "publish[0].port"},
		{`{"publish":[{"port":80},{"port":80,"protocol":"tcp"}]}`, "publish[1].port", "twice"},
		{`{"publish":[{"port":80,"hostPort":2000},{"port":81,"hostPort":2000}]}`, "publish[1].hostPort", "twice"},
		{`{"publish":[{"port":80,"protocol":"ICMP"}]}`, "publish[0].protocol", "ICMP"},
	}
	const network = `{"network":{"denyOut":["192.0.2.0/24"]}}`
	box, err := f.stored("Sandbox", "box", network)
	f.must(err)
	f.refusedAndKept(box, `{"network":%s}`, cases)
	schedule, err := f.stored("Schedule", "runs", `{"every":"1h","sandbox":`+network+`}`)
	f.must(err)
	f.refusedAndKept(schedule, `{"sandbox":{"network":%s}}`, cases[:3])
}

func TestMalformedPoliciesAreRefusedByNameAndTheOldOneStays(t *testing.T) {
	f := newFixture(t)
	_, err := f.stored("NetworkPolicy", "none", `{"egress":{"default":"Deny"}}`)
	f.refused(err, "spec.selector", "{} covers all")
	policy, err := f.stored("NetworkPolicy", "kept", `{"selector":{},"egress":{"default":"Deny"}}`)
	f.must(err)
	f.refusedAndKept(policy, "%s", [][]string{
		{`{"selector":{"matchLabels":{"team":"a b"}}}`, "spec.selector.matchLabels", `"a b"`},
		{`{"selector":{"team":"a"}}`, "spec.selector.team"},
		{`{"bandwidth":"1 Gbit/s"}`, "spec.bandwidth", "write 1G"},
		{`{"egress":{"default":"Drop"}}`, "egress.default", "Drop"},
	})
	eachItsOwnPort := func(i int) string { return fmt.Sprintf(`{"cidr":"192.0.%d.%d","ports":[%d]}`, i/256, i%256, 1000+i) }
	f.refusedAndKept(policy, `{"egress":{"allow":%s}}`, [][]string{
		{`[{"cidr":"192.0.2"}]`, "egress.allow[0].cidr", `"192.0.2"`},
		{`[{},{"cidrs":["::/0","example.org"]}]`, "allow[1].cidrs[1]", `"example.org"`},
		{`[{"cidrs":{"a":"b"}}]`, "allow[0].cidrs", "must be a list"},
		{`[{"cidrs":[null]}]`, "allow[0].cidrs[0]"},
		{`[{"cidrs":[]}]`, "allow[0].cidrs", "is empty"},
		{`[{"domain":""}]`, "allow[0].domain", "is empty"},
		{`[{"domains":["*example.org"]}]`, "domains[0]", `"*example.org"`},
		{`[{"ports":[0]}]`, "ports[0]", "1 to 65535"},
		{`[{"ports":["90-80"]}]`, `"90-80"`},
		{`[{"ports":["https"]}]`, `"https"`},
		{`[{"domain":"example.org","protocol":"UDP"}]`, "allow[0].protocol", "only TCP"},
		{`[{"protocol":"ICMP","ports":[8]}]`, "has no ports"},
		{`[{"sandboxes":{"matchExpressions":[{"key":"a","operator":"Is"}]}}]`, "sandboxes.matchExpressions[0].operator", `"Is"`},
		{listOf(200, eachItsOwnPort), "spec.egress", "over 128"},
		{listOf(300, eachItsOwnPort), "limit is 256"},
	})
}

func TestABlankFieldIsRefusedAndDoesNotMatchAll(t *testing.T) {
	f := newFixture(t)
	for egress, name := range map[string]string{
		`{"allow":[]}`:   "egress.allow",
		`{"allow":null}`: "egress.allow",
		`{"allow":[{"cidrs":null,"ports":[80]}]}`:                         "allow[0].cidrs",
		`{"allow":[{"cidr":null}]}`:                                       "allow[0].cidr",
		`{"allow":[{"domain":null}]}`:                                     "allow[0].domain",
		`{"allow":[{"domains":null}]}`:                                    "allow[0].domains",
		`{"allow":[{"sandboxes":null}]}`:                                  "allow[0].sandboxes",
		`{"deny":[{"ports":null}]}`:                                       "deny[0].ports",
		`{"http":[{"domain":"a.example","allow":[{"pathPrefix":null}]}]}`: "allow[0].pathPrefix",
	} {
		_, err := f.stored("NetworkPolicy", "blank", `{"selector":{},"egress":`+egress+`}`)
		f.refused(err, name+": ", "is empty")
	}
	_, err := f.stored("NetworkPolicy", "none", `{"selector":{},"egress":{"default":"Deny","allow":null}}`)
	f.must(err)
}

func TestNetworkRulesAreTakenAsPeopleWriteThem(t *testing.T) {
	f := newFixture(t)
	for i, c := range [][2]string{
		{"NetworkPolicy", `{"selector":{},"bandwidth":1.5e6,"egress":{"default":"deny","allow":[{"cidr":" 192.0.2.7/24 ","protocol":"udp","ports":["53"," 80 - 90"]}]}}`},
		{"NetworkPolicy", `{"selector":{},"egress":{"deny":[{"domains":["*.Bücher.example.","_sip.example"]}],"http":[{"domain":"*","deny":[{"methods":["delete"],"pathPrefix":"/"}]}]}}`},
		{"NetworkPolicy", `{"selector":{},"egress":{"allow":` + listOf(1024, func(i int) string { return fmt.Sprintf(`{"cidr":"192.0.%d.%d","ports":[443]}`, i/256, i%256) }) + `}}`},
		{"Sandbox", `{"network":{"allowInternetAccess":false,"allowOut":["*.example.org","2001:DB8::1"],"dnsServers":["192.0.2.1","[2001:db8::1]:5353"]}}`},
		{"Sandbox", `{"network":{"egressProxy":{"address":"socks5h://[2001:db8::1]:1080","username":"me","password":"${e2b.secrets.KEY}","tls":{}}}}`},
		{"Sandbox", `{"network":{"maskRequestHost":"${PORT}.localhost:${PORT}","publish":[{"port":53,"protocol":"udp"},{"port":53}],"allowOut":[]}}`},
	} {
		if _, err := f.stored(c[0], fmt.Sprint("good-", i), c[1]); err != nil {
			t.Errorf("%.200s: %v", c[1], err)
		}
	}
}

func TestEveryWriteToAPolicyIsToldOfBeforeItIsAcknowledged(t *testing.T) {
	f := newFixture(t)
	policy := &v1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a.b"}}
	var told atomic.Bool
	f.FollowPolicies(func(key types.NamespacedName, _ *v1.NetworkPolicy) {

		told.Store(key == types.NamespacedName{Namespace: "default", Name: "a.b"})
	})
	want := func(what string, err error, want bool) {
		t.Helper()
		if f.must(err); told.Swap(false) != want {
			t.Errorf("%s: told is not %v", what, want)
		}
	}
	want("create", f.client.Create(f.ctx, policy), true)
	want("patch", f.merge(policy, `{"spec":{"egress":{"default":"Deny"}}}`), true)
	policy.Status.Covered = 1
	want("status", f.client.Status().Update(f.ctx, policy), false)
	want("delete", f.client.Delete(f.ctx, policy), true)
	want("the finalizer's removal", f.merge(policy, `{"metadata":{"finalizers":null}}`), true)
}
