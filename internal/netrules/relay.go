package netrules

import (
	"crypto/x509"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/netpolicy"
)

const (
	// maxCredentialBytes is what SOCKS5 can carry.
	maxCredentialBytes = 255
	maxCABytes         = 16 << 10
)

func (p *problems) relay(path *field.Path, proxy *v1.EgressProxy) *netpolicy.Relay {
	if proxy == nil {
		return nil
	}
	address, ok := parseServer(proxy.Address)
	if !ok {
		p.add(path.Child("address"), withoutCredentials(proxy.Address),
			"must be a SOCKS5 server's host and port, such as proxy.example.org:1080 or [2001:db8::1]:1080; a username and a password have fields of their own")
	}
	relay := &netpolicy.Relay{Address: address, Username: proxy.Username, Password: proxy.Password, TLS: proxy.TLS != nil}
	for _, credential := range [][2]string{{"username", proxy.Username}, {"password", proxy.Password}} {
		if at := path.Child(credential[0]); p.within(at, len(credential[1]), maxCredentialBytes, "bytes") {
			p.checkReferences(at, credential[1])
		}
	}
	if proxy.Password != "" && proxy.Username == "" {
		p.add(path.Child("password"), hidden, "needs a username")
	}
	if proxy.TLS == nil {
		return relay
	}
	if name := proxy.TLS.ServerName; name != "" {
		if relay.ServerName, ok = parseHost(strings.TrimSpace(name)); !ok {
			p.add(path.Child("tls", "serverName"), name, "must be the name or the address in the server's certificate")
		}
	}
	// It is not echoed, since a private key may have been pasted in its place.
	relay.CACert = strings.TrimPrefix(proxy.TLS.CACert, "\ufeff")
	if at := path.Child("tls", "caCert"); relay.CACert != "" && p.within(at, len(relay.CACert), maxCABytes, "bytes") &&
		!x509.NewCertPool().AppendCertsFromPEM([]byte(relay.CACert)) {
		p.add(at, hidden, "must hold PEM certificates, each from a line -----BEGIN CERTIFICATE-----")
	}
	return relay
}

func parseServer(text string) (string, bool) {
	text = strings.TrimSpace(text)
	if scheme, rest, found := strings.Cut(text, "://"); found && (strings.EqualFold(scheme, "socks5") || strings.EqualFold(scheme, "socks5h")) {
		text = strings.TrimSuffix(rest, "/")
	}
	host, port, err := net.SplitHostPort(text)
	host, ok := parseHost(host)
	return net.JoinHostPort(host, port), err == nil && ok && isPort(port)
}

// parseHost takes an address or a name.
func parseHost(text string) (string, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Unmap().String(), address.Zone() == ""
	}
	name, err := netpolicy.ParseName(text)
	return name, err == nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}
