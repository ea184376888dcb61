package edge

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// helloServer answers on port 8000 of both families.
var helloServer = v1.SandboxSpec{
	Command:        []string{"node", "-e", `require("http").createServer((_, reply) => reply.end("hello")).listen(8000)`},
	ReadinessProbe: &v1.Probe{TCP: &v1.TCPProbe{Port: 8000}},
}

// operator writes policies. Its sandboxes have a label that no other test uses, whose value is their role.
type operator struct {
	*testing.T
	*harness.Daemon
	label, namespace string
}

func newOperator(t *testing.T, d *harness.Daemon) operator {
	t.Parallel()
	return operator{T: t, Daemon: d, label: t.Name()[:min(len(t.Name()), 63)], namespace: "default"}
}

func (o operator) selecting(role string) string {
	return fmt.Sprintf("{matchLabels: {%s: %s}}", o.label, role)
}

// policy is stored, and not waited for.
func (o operator) policy(role, egress string, args ...any) *v1.NetworkPolicy {
	o.Helper()
	policy := &v1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace}}
	harness.Must(o.T, yaml.UnmarshalStrict(fmt.Appendf(nil, "{selector: "+o.selecting(role)+", egress: "+egress+"}", args...), &policy.Spec))
	o.Create(o.T, policy)
	return policy
}

// declare stores a sandbox, and does not wait for it.
func (o operator) declare(role string, spec v1.SandboxSpec) *v1.Sandbox {
	o.Helper()
	sandbox := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Labels: map[string]string{o.label: role}}, Spec: spec}
	o.Create(o.T, sandbox)
	return sandbox
}

func (o operator) sandbox(role string, spec v1.SandboxSpec) *v1.Sandbox {
	o.Helper()
	sandbox := o.declare(role, spec)
	o.AwaitReady(o.T, sandbox)
	return sandbox
}

// change merges YAML into a spec, and waits until the object is Ready with it.
func (o operator) change(object client.Object, spec string, args ...any) {
	o.Helper()
	patch, err := yaml.YAMLToJSON(fmt.Appendf(nil, spec, args...))
	harness.Must(o.T, err)
	o.Patch(o.T, object, string(patch))
	o.AwaitReady(o.T, object)
}

func (o operator) relabel(sandbox *v1.Sandbox, role string) {
	o.Helper()
	harness.Must(o.T, o.Client.Patch(o.Context(), sandbox, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, o.label, role))))
}

func (o operator) helloSite() harness.Site {
	site := internet.NewSite(o.T)
	site.Serve(o.T, 80, sayHello)
	return site
}

// visits is a script that prints + for each target that says hello, and - for each other.
func visits(targets ...any) string {
	var script strings.Builder
	for _, target := range targets {
		if address, ok := target.(netip.Addr); ok {
			target = netip.AddrPortFrom(address, 80)
		}
		fmt.Fprintf(&script, `if [ "$(curl -gsm 10 http://%s)" = hello ]; then printf +; else printf %%s -; fi; `, target)
	}
	return script.String()
}

func (o operator) reach(from *v1.Sandbox, want string, targets ...any) error {
	o.Helper()
	if got := o.MustShell(o.T, from, visits(targets...)); got != want {
		return fmt.Errorf("of %v, %s reaches %s, want %s", targets, from.Labels[o.label], got, want)
	}
	return nil
}

func (o operator) reaches(from *v1.Sandbox, want string, targets ...any) {
	o.Helper()
	harness.Must(o.T, o.reach(from, want, targets...))
}

func (o operator) mentions(text string, parts ...string) {
	o.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			o.Errorf("%q lacks %q", text, part)
		}
	}
}

func serversOf(sandbox *v1.Sandbox) (servers []any) {
	for _, address := range sandbox.Status.Addresses {
		servers = append(servers, netip.AddrPortFrom(netip.MustParseAddr(address), 8000))
	}
	return servers
}

// feed is a site's reply that a sandbox is still reading into a file.
type feed struct {
	operator
	harness.Site
	reader *v1.Sandbox
	lines  chan string
}

func (o operator) newFeed() *feed {
	f := &feed{operator: o, Site: internet.NewSite(o.T), lines: make(chan string, 8)}
	f.Serve(o.T, 80, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for {
			select {
			case line := <-f.lines:
				_, _ = io.WriteString(w, line)
				w.(http.Flusher).Flush()
			case <-r.Context().Done():
				return
			}
		}
	}))
	return f
}

func (f *feed) openIn(reader *v1.Sandbox) {
	f.Helper()
	f.reader = reader
	f.MustShell(f.T, reader, fmt.Sprintf("curl -4sNm 120 %[1]s >/tmp/%[1]s 2>&1 &", f.Name))
	f.carries("first")
}

func (f *feed) received() string {
	f.Helper()
	return f.MustShell(f.T, f.reader, "cat /tmp/"+f.Name+" || true")
}

func (f *feed) carries(line string) {
	f.Helper()
	f.lines <- line
	harness.Eventually(f.T, func() error {
		if got := f.received(); !strings.HasSuffix(got, line) {
			return fmt.Errorf("%s has sent %q, and %q has arrived", f.Name, line, got)
		}
		return nil
	})
}

// isCut sends a line, and looks for it once a later one on another feed has arrived.
func (f *feed) isCut(open *feed) {
	f.Helper()
	f.lines <- "late"
	open.carries("after " + f.Name)
	if got := f.received(); strings.Contains(got, "late") {
		f.Errorf("%s still delivers: %q", f.Name, got)
	}
}
