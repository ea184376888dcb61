package egress

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

func TestARelayCarriesEveryFlowOrNoneGoes(t *testing.T) {
	t.Parallel()
	site, relay, private := newSite(t, mirror), internet.NewSite(t), internet.NewPrivateSite(t)
	serveRaw(listenAt(t, site.IPv4, 7), echo)
	certificate := must(internet.Authority.Issue(time.Hour, "socks.example"))
	plain := internet.ServeSOCKS(t, listenAt(t, relay.IPv4, 1080), "me", "s3cret")
	secured := internet.ServeSOCKS(t, tls.NewListener(listenAt(t, relay.IPv4, 1443), &tls.Config{Certificates: []tls.Certificate{*certificate}}), "me", "s3cret")
	good := netpolicy.Relay{Address: relay.Name + ":1080", Username: "me", Password: "${e2b.secrets.socks}"}
	overTLS := good
	overTLS.Address, overTLS.TLS, overTLS.ServerName, overTLS.CACert = relay.IPv4.String()+":1443", true, "socks.example", string(internet.Authority.PEM())
	r := newRig(t, netpolicy.Policy{})
	r.secrets.Store("socks", "s3cret")

	var open net.Conn
	for server, config := range map[*harness.SOCKS]netpolicy.Relay{plain: good, secured: overTLS} {
		r.change(&netpolicy.Policy{Relay: &config})
		conn := r.dial(site.IPv4, 7)
		_, _ = io.WriteString(conn, "hello")
		harness.Must(t, conn.CloseWrite())
		expect(t, string(must(io.ReadAll(conn))), "hello")
		r.change(&netpolicy.Policy{Relay: &config, Inject: []netpolicy.Injection{injecting(site.Name, "credential")}})
		expect(t, fetch(r.client(site.IPv6, false), "GET", "https://"+site.Name), "200", "credential")
		if !server.Carried(netip.AddrPortFrom(site.IPv4, 7)) || !server.Carried(netip.AddrPortFrom(site.IPv6, 443)) {
			t.Errorf("a flow went around %s", config.Address)
		}
		open = r.dial(site.IPv4, 7)
		expectEcho(t, open, "hello\n")
	}
	for cause, spoil := range map[string]func(*netpolicy.Relay){
		"authentication failed": func(c *netpolicy.Relay) { c.Password = "wrong" },
		"no secret":             func(c *netpolicy.Relay) { c.Password = "${e2b.secrets.other}" },
		"connection refused":    func(c *netpolicy.Relay) { c.Address = relay.Name + ":1" },
		"--open-ranges":         func(c *netpolicy.Relay) { c.Address = private.Name + ":1080" },
		"certificate":           func(c *netpolicy.Relay) { c.ServerName = "other.example" },
	} {
		config := overTLS
		spoil(&config)
		r.change(&netpolicy.Policy{Relay: &config})
		expectCut(t, r.dial(site.IPv4, 7))
		r.expectDenial(cause)
	}
	expectCut(t, open)
}
