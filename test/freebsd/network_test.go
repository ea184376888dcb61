//go:build linux

package freebsd

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const public4, public6 = "198.51.100.10", "2001:db8:1::10"

func fetch(host string) string {
	return "curl -sS --connect-timeout 3 --noproxy '*' http://" + net.JoinHostPort(host, "8080")
}

func TestTheNetwork(t *testing.T) {
	private := []string{"10.1.0.10", "172.16.1.10", "192.168.1.10", "100.64.1.10", "169.254.7.10", "fd00:1::10"}
	var addresses []string
	for _, address := range append([]string{public4, public6}, private...) {
		addresses = append(addresses, address+map[bool]string{false: "/24", true: "/64"}[strings.Contains(address, ":")])
	}
	outside := harness.NewHost(t, harness.HostOptions{Addresses: addresses, DefaultRoute: true})
	tellSource := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		source, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, _ = fmt.Fprint(w, source)
	})
	outside.Serve(t, ":8080", tellSource)
	harness.ServeDNS(t, map[string][]string{"site.example": {public4}})
	m := newMachine(t)
	d := m.serve(m.Host, nil)
	object := newObject()
	state := d.reconcile(object)
	refused := func(t *testing.T, host string) {
		t.Helper()
		if out, err := d.shell(object, fetch(host)); err == nil || !strings.Contains(out, "curl: (7)") {
			t.Errorf("%s gave %q, %v", host, out, err)
		}
	}
	awaitTraffic := func(t *testing.T) {
		t.Helper()
		harness.Eventually(t, func() error {
			if _, err := d.ReconcileSandbox(t.Context(), object, onlyBase); err != nil {
				return err
			}
			_, err := d.shell(object, fetch("site.example"))
			return err
		})
		refused(t, private[0])
	}

	t.Run("each family has NAT, and names resolve", func(t *testing.T) {
		d.prints(t, object, fetch("site.example"), "198.51.100.1")
		d.prints(t, object, fetch(public6), "2001:db8:1::1")
		d.prints(t, object, "RES_OPTIONS=use-vc getent ahostsv4 site.example | grep -c STREAM", "1")
	})

	t.Run("private ranges and the host are refused at once", func(t *testing.T) {
		listener, err := net.Listen("tcp", ":8080")
		must(t, err)
		defer func() { _ = listener.Close() }()
		go func() { _ = http.Serve(listener, tellSource) }()
		for _, address := range append([]string{"198.51.100.1", "2001:db8:1::1", "10.78.0.1"}, private...) {
			refused(t, address)
		}
	})

	t.Run("another machine cannot connect to a sandbox", func(t *testing.T) {
		_, err := d.shell(object, "python3 -m http.server 8080 >/dev/null 2>&1 &")
		must(t, err)
		probe := fetch(state.Addresses[0].String())
		harness.Eventually(t, func() error { _, err := harness.Command(t.Context(), "sh", "-c", probe).Text(); return err })
		if _, err := outside.On(harness.Command(t.Context(), "sh", "-c", probe+" --connect-timeout 0.5")).Text(); err == nil {
			t.Error("it connected")
		}
	})

	t.Run("a forged source goes nowhere, and a closed policy ends open flows", func(t *testing.T) {
		listener, err := outside.ListenPacket("udp4", ":9000")
		must(t, err)
		defer func() { _ = listener.Close() }()
		send := func(source, text string) {
			_, err := d.shell(object, fmt.Sprintf(`python3 -c '
import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.bind((%q, 9001))
s.sendto(b%q, (%q, 9000))'`, source, text, public4))
			must(t, err)
		}
		next := func(want string) {
			t.Helper()
			packet := make([]byte, 16)
			must(t, listener.SetReadDeadline(time.Now().Add(time.Minute)))
			if size, _, err := listener.ReadFrom(packet); string(packet[:size]) != want {
				t.Errorf("the next packet was %q, not %q: %v", packet[:size], want, err)
			}
		}
		// Root in a VNET jail can give it any address.
		m.tool("ifconfig", "-j", fmt.Sprintf("coppice_%s_%s", m.config.Installation, state.Instance), "lo0", "inet", "10.78.9.9/32", "alias")
		send("10.78.9.9", "forged")
		send("", "open")
		next("open")
		object.Spec.Network = v1.SandboxNetwork{AllowInternetAccess: new(false)}
		d.reconcile(object)
		send("", "closed")
		object.Spec.Network = v1.SandboxNetwork{}
		d.reconcile(object)
		send("", "open again")
		next("open again")
	})

	t.Run("a domain is allowed through the daemon's proxy, and its address is not", func(t *testing.T) {
		object.Spec.Network = v1.SandboxNetwork{AllowOut: []string{"site.example"}, DenyOut: []string{"0.0.0.0/0"}}
		d.reconcile(object)
		d.prints(t, object, fetch("site.example"), "198.51.100.1")
		d.prints(t, object, fetch(public6)+" -H 'Host: site.example'", "198.51.100.1")
		if out, err := d.shell(object, fetch(public4)+" --fail"); err == nil {
			t.Errorf("its address gave %q", out)
		}
		object.Spec.Network = v1.SandboxNetwork{}
		d.reconcile(object)
	})

	t.Run("rules that the driver refuses cut a sandbox off, and status says why", func(t *testing.T) {
		object.Spec.Network.Bandwidth = new(resource.MustParse("50G"))
		state, err := d.ReconcileSandbox(t.Context(), object, onlyBase)
		if state.Ready || !state.Running || err == nil || !strings.Contains(err.Error(), "does not take its rules") {
			t.Errorf("it is %+v: %v", state, err)
		}
		if _, err := d.shell(object, fetch(public4)); err == nil {
			t.Error("it still has traffic")
		}
		if object.Spec.Network.Bandwidth = nil; !d.reconcile(object).Ready {
			t.Error("it is not ready with rules that the driver takes")
		}
		awaitTraffic(t)
	})

	t.Run("a flushed anchor is loaded again", func(t *testing.T) {
		for _, anchor := range strings.Fields(m.tool("pfctl", "-a", "coppice", "-s", "Anchors")) {
			m.tool("pfctl", "-a", anchor, "-F", "rules")
			m.tool("pfctl", "-a", anchor, "-F", "nat")
		}
		awaitTraffic(t)
	})

	for _, fault := range []struct {
		name, fix   string
		cause, mend func()
	}{
		{"pf off", "service pf start", func() { m.tool("pfctl", "-d") }, func() { m.tool("pfctl", "-e") }},
		{"a main ruleset without our anchors", `add ` + "`" + `nat-anchor "coppice/*"`, func() { m.loadRuleset("pass all\n") }, func() { m.loadRuleset(shippedRuleset(t)) }},
	} {
		t.Run("with "+fault.name+" there is no traffic, and status names the fix", func(t *testing.T) {
			fault.cause()
			harness.Eventually(t, func() error {
				state, err := d.ReconcileSandbox(t.Context(), object, onlyBase)
				if err == nil || !strings.Contains(err.Error(), fault.fix) || !state.Running {
					return fmt.Errorf("it is %+v: %w", state, err)
				}
				return nil
			})
			refused(t, private[0])
			refused(t, public4)
			if _, err := d.ReconcileSandbox(t.Context(), newObject(), onlyBase); err == nil || !strings.Contains(err.Error(), fault.fix) {
				t.Errorf("a new sandbox gave %v", err)
			}
			fault.mend()
			awaitTraffic(t)
		})
	}

	t.Run("states die with their sandbox", func(t *testing.T) {
		address := state.Addresses[0].String() + ":"
		if states := m.tool("pfctl", "-s", "states"); !strings.Contains(states, address) {
			t.Errorf("it has no state among:\n%s", states)
		}
		d.release(object)
		if states := m.tool("pfctl", "-s", "states"); strings.Contains(states, address) {
			t.Errorf("these are left:\n%s", states)
		}
	})
	d.stop()
	m.purge()
}
