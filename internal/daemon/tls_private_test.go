package daemon

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"coppice.dev/coppice/internal/authority"
)

func TestThePrivateCertificateCoversEveryNameOfTheGateway(t *testing.T) {
	config := Config{PublicURL: "https://api.example.org", Domain: "ports.example.org:8443", DNS: DNSConfig{Listen: ":53", Addresses: []string{" [2001:db8::1]"}}}
	folder, names := t.TempDir(), config.gatewayNames(netip.MustParseAddrPort("192.0.2.1:443"))
	served, err := privateCertificate(folder, names)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"api.example.org", "ports.example.org", "80-id.ports.example.org", "localhost", "127.0.0.1", "::1", "192.0.2.1", "2001:db8::1"} {
		if err := served.leaf.VerifyHostname(name); err != nil {
			t.Error(err)
		}
	}

	before, _ := os.ReadFile(served.bundleFile)
	t.Setenv("SSL_CERT_FILE", served.bundleFile)
	_, err = privateCertificate(folder, names)
	if after, _ := os.ReadFile(served.bundleFile); err != nil || len(after) > len(before) || bytes.Contains(after, []byte("PRIVATE")) {
		t.Errorf("a restart took the bundle from %d bytes to %d: %v", len(before), len(after), err)
	}
}

func TestThePrivateCertificateIsRenewedLongBeforeItExpires(t *testing.T) {
	ca, err := authority.Open(filepath.Join(t.TempDir(), "ca.pem"), "test")
	if err != nil {
		t.Fatal(err)
	}
	issuer, now := &renewer{ca: ca, names: []string{"localhost"}}, time.Now()
	first, _ := issuer.at(now)
	early, _ := issuer.at(now.Add(privateLife / 4))
	late, err := issuer.at(now.Add(privateLife * 3 / 4))
	if err != nil || early != first || late == first {
		t.Errorf("got %p, %p and %p: %v", first, early, late, err)
	}
}
