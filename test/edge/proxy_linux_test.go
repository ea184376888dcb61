package edge

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// proxiedCurl prints a reply's body, or curl's exit status.
const proxiedCurl = `get() { curl -sm 20 "$@" || printf 'exit %s' $?; echo; }; `

// newSayingSite answers HTTP and HTTPS with a word, and with the header X-Api-Key if it gets one.
func newSayingSite(t *testing.T, word string) harness.Site {
	site := internet.NewSite(t)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, word+r.Header.Get("X-Api-Key")) })
	site.Serve(t, 80, handler)
	site.ServeTLS(t, 443, handler)
	return site
}

// countDatagrams echoes and counts what reaches a UDP port.
func countDatagrams(t *testing.T, address netip.Addr, port uint16) *atomic.Int32 {
	conn, err := internet.ListenPacket("udp", netip.AddrPortFrom(address, port).String())
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	var count atomic.Int32
	go func() {
		for buffer := make([]byte, 1500); ; {
			size, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			count.Add(1)
			_, _ = conn.WriteTo(buffer[:size], from)
		}
	}()
	return &count
}

// sendDatagram is a script that prints whether a datagram was answered.
func sendDatagram(address netip.Addr, port uint16) string {
	return fmt.Sprintf(`python3 -Sc '
import socket
s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(3)
try: s.connect(("%s", %d)); s.send(b"x"); s.recv(1); print("answered")
except OSError: print("refused")'; `, address, port)
}

func TestADomainRuleHoldsAgainstEachWayAroundIt(t *testing.T) {
	t.Parallel()
	site, other, private := newSayingSite(t, "site"), newSayingSite(t, "other"), internet.NewPrivateSite(t)
	private.Serve(t, 80, sayHello)
	internet.Name("private."+site.Name, private.IPv4)
	resolver, quic := countDatagrams(t, other.IPv4, 53), countDatagrams(t, site.IPv4, 443)
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{AllowOut: []string{site.Name, "*." + site.Name}, DenyOut: []string{"0.0.0.0/0"}}})
	names := strings.NewReplacer("SITE4", site.IPv4.String(), "OTHER4", other.IPv4.String(), "SITE", site.Name, "OTHER", other.Name)
	wantPrinted(t, sandbox, proxiedCurl+names.Replace(`
		get -4 SITE; get -6 SITE; get -k4 https://SITE; get -k6 https://SITE
		get --resolve SITE:80:OTHER4 SITE; get -k --resolve SITE:443:OTHER4 https://SITE
		get -w '%{http_code}' -o /dev/null --resolve OTHER:80:SITE4 OTHER; get -k --resolve OTHER:443:SITE4 https://OTHER; get -k https://SITE4
		get private.SITE | grep -c -e '^exit 7' -e --open-ranges; get --resolve private.SITE:80:SITE4 private.SITE | grep -c -e --open-ranges
		get data.OTHER
	`)+sendDatagram(other.IPv4, 53)+sendDatagram(site.IPv4, 443),
		"site\nsite\nsite\nsite\nsite\nsite\n403\nexit 35\nexit 35\n1\n1\nexit 6\nrefused\nrefused\n")
	if resolver.Load()+quic.Load() > 0 || internet.WasAsked(other.Name) || internet.WasAsked("data."+other.Name) {
		t.Errorf("another resolver got %d datagrams and QUIC %d, or a refused name was looked up", resolver.Load(), quic.Load())
	}
}

func TestADeniedDomainIsRefusedAtAnyAddressAndOverQUIC(t *testing.T) {
	t.Parallel()
	site, denied := newSayingSite(t, "site"), newSayingSite(t, "denied")
	quic, _ := countDatagrams(t, denied.IPv4, 443), countDatagrams(t, site.IPv4, 7)
	labels := map[string]string{"test": "denied-domain"}
	policy := &v1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "denied-domain"},
		Spec:       v1.NetworkPolicySpec{Selector: metav1.LabelSelector{MatchLabels: labels}, Egress: v1.Egress{Deny: []v1.EgressRule{{Domain: denied.Name}}}},
	}
	daemon.Create(t, policy)
	daemon.AwaitReady(t, policy)
	sandbox := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Labels: labels}}
	harness.Must(t, daemon.CreateSandbox(t.Context(), sandbox))
	wantPrinted(t, sandbox, proxiedCurl+fmt.Sprintf(`
		get -k https://%[1]s; get %[2]s; get -k --resolve %[2]s:443:%[3]s https://%[2]s
		get --resolve %[2]s:80:%[3]s %[2]s | grep -c 'NetworkPolicy denied-domain'
	`, site.Name, denied.Name, denied.IPv4)+sendDatagram(denied.IPv4, 443)+sendDatagram(site.IPv4, 7), "site\nexit 6\nexit 35\n1\nrefused\nanswered\n")
	if quic.Load() > 0 || internet.WasAsked(denied.Name) {
		t.Error("QUIC or a lookup got out")
	}
	daemon.Delete(t, sandbox, policy)
}

func TestStockClientsGetACredentialThatTheSandboxNeverHolds(t *testing.T) {
	t.Parallel()
	site := newSayingSite(t, "key=")
	putSecret(t, "proxied-key", "s3cret")
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{
		Inject: []v1.HeaderInjection{{Domain: site.Name, Headers: map[string]string{"X-Api-Key": "${e2b.secrets.proxied-key}"}}},
		HTTP:   []v1.HTTPRule{{Domain: site.Name, Allow: []v1.HTTPMatch{{Methods: []string{"GET"}, PathPrefix: "/v1"}}}},
	}})
	var pinned struct{ URL string }
	daemon.MustCall(t, "POST", "/sandboxes/"+sandbox.Status.SandboxID+"/credential-proxy", `{"upstream": "`+site.Name+`"}`, http.StatusCreated, &pinned)
	wantPrinted(t, sandbox, proxiedCurl+fmt.Sprintf(`
		get -H 'X-Api-Key: mine' https://%[1]s/v1; get -6 --http1.1 https://%[1]s/v1; get http://%[1]s/v1; get %[2]s/v1
		python3 -c '
import ssl, urllib.request
context = ssl.create_default_context(); context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("https://%[1]s/v1", context=context).read().decode())'
		node -e 'fetch("https://%[1]s/v1").then(reply => reply.text()).then(console.log)'
		for url in https://%[1]s/v2 https://%[1]s/v1/../v2 %[2]s/v2; do get --path-as-is $url; done | grep -c 'spec.network.http\[0\]'
	`, site.Name, pinned.URL), "key=s3cret\nkey=s3cret\nkey=\nkey=s3cret\nkey=s3cret\nkey=s3cret\n3\n")
	putSecret(t, "proxied-key", "rotated")
	wantPrinted(t, sandbox, "curl -sS https://"+site.Name+"/v1", "key=rotated")
}

func TestASOCKSServerCarriesAllTCPOrNothingGoes(t *testing.T) {
	t.Parallel()
	site, relay := newSayingSite(t, "site"), internet.NewSite(t)
	datagrams := countDatagrams(t, site.IPv4, 7)
	listener, err := internet.Listen("tcp", netip.AddrPortFrom(relay.IPv4, 1080).String())
	harness.Must(t, err)
	socks := internet.ServeSOCKS(t, listener, "me", "s3cret")
	putSecret(t, "socks-password", "s3cret")
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{
		EgressProxy: &v1.EgressProxy{Address: relay.Name + ":1080", Username: "me", Password: "${e2b.secrets.socks-password}"},
	}})
	wantPrinted(t, sandbox, proxiedCurl+"get -4 "+site.Name+"; get -k6 https://"+site.Name+"; "+sendDatagram(site.IPv4, 7), "site\nsite\nrefused\n")
	if !socks.Carried(netip.AddrPortFrom(site.IPv4, 80)) || !socks.Carried(netip.AddrPortFrom(site.IPv6, 443)) || datagrams.Load() > 0 {
		t.Error("a flow went around the SOCKS server")
	}
	harness.Must(t, listener.Close())
	wantPrinted(t, sandbox, "curl -sm 20 "+site.Name+" || echo failed", "failed\n")
}

func TestAChangeCutsTheProxiedFlowsThatItForbidsAndNoOthers(t *testing.T) {
	t.Parallel()
	kept, dropped := internet.NewSite(t), internet.NewSite(t)
	arrived, proceed := make(chan struct{}, 4), make(chan struct{})
	waiting := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		select {
		case <-proceed:
			_, _ = io.WriteString(w, "whole")
		case <-t.Context().Done():
		}
	})
	for _, site := range []harness.Site{kept, dropped} {
		site.Serve(t, 80, waiting)
		site.ServeTLS(t, 443, waiting)
	}
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{AllowOut: []string{kept.Name, dropped.Name}, DenyOut: []string{"0.0.0.0/0"}}})
	daemon.MustShell(t, sandbox, fmt.Sprintf(`cd /tmp; n=0; for url in http://%[1]s https://%[1]s http://%[2]s https://%[2]s; do
		n=$((n+1)); (curl -skm 60 $url || printf cut) >flow$n 2>&1 </dev/null &
	done`, kept.Name, dropped.Name))
	harness.Eventually(t, func() error {
		if len(arrived) < cap(arrived) {
			return fmt.Errorf("%d requests have arrived", len(arrived))
		}
		return nil
	})
	daemon.MustCall(t, "PUT", "/sandboxes/"+sandbox.Status.SandboxID+"/network", `{"allowOut": ["`+kept.Name+`"], "denyOut": ["0.0.0.0/0"]}`, http.StatusNoContent)
	close(proceed)
	awaitPrinted(t, sandbox, "cat /tmp/flow[1-4]", "wholewholecutcut")
}
