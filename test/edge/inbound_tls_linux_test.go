package edge

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"k8s.io/client-go/util/cert"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// browseByName finds the gateway through its own DNS, and trusts it by `coppice env` alone.
const browseByName = `
import dns from 'node:dns'
import { once } from 'node:events'
import { Sandbox } from 'e2b'
const [id, nameServer] = process.argv.slice(1)
const resolver = new dns.Resolver(), lookup = dns.lookup
resolver.setServers([nameServer])
dns.lookup = (name, options, done) => resolver.resolve4(name, (error, found) => error ? done(error) : lookup(found[0], options, done))
const sandbox = await Sandbox.connect(id)
const url = 'https://' + sandbox.getHost(8000)
const refused = await fetch(url), admitted = await fetch(url, { headers: { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken } })
const preview = await fetch(process.env.E2B_API_URL + '/sandboxes/' + id + '/preview-url?port=8000', { headers: { 'X-API-Key': process.env.E2B_API_KEY } })
const socket = new WebSocket((await preview.json()).url)
socket.onerror = (event) => { throw event.error }
await once(socket, 'open')
socket.send('echo')
console.log(refused.status, admitted.status, (await once(socket, 'message'))[0].data)
process.exit()`

func inboundFreeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

func TestAPrivateCAAndTheBuiltInDNSServeStockClients(t *testing.T) {
	t.Parallel()
	address, nameServer := inboundFreeAddress(t), inboundFreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	own := harness.New(t, harness.Options{Listen: address, Flags: []string{
		"--tls-private-ca", "--domain", "sandboxes.test:" + port, "--dns-listen", nameServer, "--subnet", "10.93.0.0/16", "--subnet6", "fd63:6f70:7093::/64",
	}})
	in := newInbound(t, own, v1.SandboxSpec{Network: privatePorts})
	ca, signed := own.Coppice(t.Context(), "env", "--print-ca").Must(t), in.preview("port=8000")
	in.ok(own.Restart(t.Context()))
	if own.Coppice(t.Context(), "env", "--print-ca").Must(t) != ca || strings.Contains(ca, "PRIVATE") {
		t.Errorf("the CA changed, or shows its key: %s", ca)
	}
	if egress, err := os.ReadFile(filepath.Join(own.Dir, "host", "egress-ca.pem")); err != nil || strings.Contains(string(egress), ca) {
		t.Errorf("the gateway's CA is the one that sandboxes trust: %v", err)
	}

	node := own.Node(t.Context(), "--input-type=module", "-e", browseByName, in.id, nameServer)
	if out := node.Must(t); out != "403 200 echo\n" {
		t.Errorf("Node got %q", out)
	}
	own.Command(t.Context(), "python3", "-c", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])", own.URL+"/healthz").Must(t)
	for host, want := range map[string]string{signed: "2", address: "1.1", "sandboxes.test:" + port: "1.1", in.host(49983): "1.1", in.host(49999): "1.1"} {
		got := own.Command(t.Context(), "curl", "-sS", "-o", os.DevNull, "-w", "%{http_version}", "--connect-to", "::"+address, "https://"+host+"/health").Must(t)
		if got != want {
			t.Errorf("%s spoke HTTP/%s, want %s", host, got, want)
		}
	}
	roots, err := cert.NewPoolFromBytes([]byte(ca))
	in.ok(err)
	trust := &tls.Config{RootCAs: roots}
	in.chat(in.dialGRPC(address, in.host(9000), trust), trafficTokenHeader, in.token)
	in.chat(in.dialGRPC(address, address, trust), trafficTokenHeader, in.token, "E2b-Sandbox-Id", in.id, "E2b-Sandbox-Port", "9000")
	in.ok(askDigest(in.startPortForward(own.Coppice(t.Context(), "port-forward", in.id, ":7000"), 1).addresses[0], 0, 1000))
	if reply, err := dns.Exchange(new(dns.Msg).SetQuestion("other.test.", dns.TypeA), nameServer); err != nil || reply.Rcode != dns.RcodeRefused {
		t.Errorf("another domain got %v, %v", reply, err)
	}

	in.ok(own.Close())
	if _, err := os.Stat(own.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("purge left the data folder: %v", err)
	}
}

func TestTheNginxExampleCarriesGRPCAndPortForwards(t *testing.T) {
	t.Parallel()
	in := newInbound(t, daemon, v1.SandboxSpec{Network: privatePorts})
	dir, web, rpc := t.TempDir(), inboundFreeAddress(t), inboundFreeAddress(t)
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"*.sandbox.localhost"})
	in.ok(err)
	example, err := os.ReadFile(harness.Path("examples", "nginx", "coppice.conf"))
	in.ok(err)
	config := strings.NewReplacer("/etc/coppice", dir, "127.0.0.1:3000", in.address(), "listen 443", "listen "+web, "listen 8443", "listen "+rpc).Replace(string(example))
	for _, module := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += fmt.Sprintf("%s_temp_path %s/%[1]s;\n", module, dir)
	}
	config = fmt.Sprintf("daemon off; master_process off; pid %s/pid; events {}\nhttp { access_log off;\n%s}", dir, config)
	for name, content := range map[string][]byte{"cert.pem": certificate, "key.pem": key, "nginx.conf": []byte(config)} {
		in.ok(os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	nginx := harness.Command(t.Context(), "nginx", "-e", "stderr", "-p", dir, "-c", filepath.Join(dir, "nginx.conf"))
	nginx.Stderr, nginx.Cancel = t.Output(), func() error { return nginx.Process.Signal(syscall.SIGTERM) }
	in.ok(nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() })
	roots, err := cert.NewPoolFromBytes(certificate)
	in.ok(err)
	harness.Eventually(t, func() error {
		conn, err := tls.Dial("tcp", rpc, &tls.Config{RootCAs: roots})
		if err != nil {
			return err
		}
		return conn.Close()
	})

	in.chat(in.dialGRPC(rpc, in.host(9000), &tls.Config{RootCAs: roots}), trafficTokenHeader, in.token)
	if got := harness.Command(t.Context(), "curl", "-sS", "--cacert", filepath.Join(dir, "cert.pem"), "-o", os.DevNull, "-w", "%{http_code}", "https://"+rpc+"/metrics").Must(t); got != fmt.Sprint(http.StatusUnauthorized) {
		t.Errorf("/metrics gave %s", got)
	}
	remote := harness.Command(t.Context(), harness.Path("bin", "coppice"), "port-forward", in.id, "--address", "127.0.0.9", ":7000")
	remote.Env = append(remote.Env, "COPPICE_API_URL=https://"+web, "COPPICE_API_KEY="+daemon.APIKey, "SSL_CERT_FILE="+filepath.Join(dir, "cert.pem"))
	in.ok(askDigest(in.startPortForward(remote, 1).addresses[0], 0, 4<<20))
}
