package daemon

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"coppice.dev/coppice/internal/authority"
)

// privateLife is that of a certificate from the private CA. Another takes its place when half has passed.
const privateLife = 30 * 24 * time.Hour

// systemRoots are where Debian, Fedora, FreeBSD and its ports keep the public CAs.
var systemRoots = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem", "/usr/local/etc/ssl/cert.pem",
}

// privateCertificate comes from a CA that is kept in folder. Sandboxes trust the egress CA and
// the operator's clients this one, so neither may stand in for the other.
func privateCertificate(folder string, names []string) (*certificate, error) {
	ca, err := authority.Open(filepath.Join(folder, "gateway-ca.pem"), "Coppice gateway")
	if err != nil {
		return nil, err
	}
	issuer := &renewer{ca: ca, names: names}
	first, err := issuer.at(time.Now())
	if err != nil {
		return nil, err
	}
	served := &certificate{
		current: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return issuer.at(time.Now()) },
		leaf:    first.Leaf, caFile: filepath.Join(folder, "gateway-ca.crt"), bundleFile: filepath.Join(folder, "gateway-bundle.crt"),
	}
	return served, errors.Join(renameio.WriteFile(served.caFile, ca.PEM(), 0o644), renameio.WriteFile(served.bundleFile, withPublicRoots(ca.PEM()), 0o644))
}

// withPublicRoots is for programs that trust one file in place of the system's.
func withPublicRoots(ca []byte) []byte {
	for _, file := range slices.Concat([]string{os.Getenv("SSL_CERT_FILE")}, systemRoots) {
		// After `coppice env`, the variable names the bundle itself.
		if roots, err := os.ReadFile(file); err == nil && !bytes.Contains(roots, ca) {
			return slices.Concat(ca, roots)
		}
	}
	return ca
}

// gatewayNames are all by which clients may know a gateway that listens at address.
func (c Config) gatewayNames(address netip.AddrPort) []string {
	domain := withoutPort(c.domain(address.Port()))
	names := append([]string{domain, "*." + domain, "localhost", "127.0.0.1", "::1"}, c.publicHosts()...)
	answers, _ := c.dnsAddresses()
	for _, own := range append(answers, address.Addr()) {
		if !own.IsUnspecified() {
			names = append(names, own.Unmap().WithZone("").String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

type renewer struct {
	ca    *authority.Authority
	names []string

	mu     sync.Mutex
	issued *tls.Certificate
}

func (r *renewer) at(now time.Time) (*tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.issued == nil || r.issued.Leaf.NotAfter.Sub(now) < privateLife/2 || now.Before(r.issued.Leaf.NotBefore) {
		issued, err := r.ca.Issue(privateLife, r.names...)
		if err != nil {
			return nil, err
		}
		r.issued = issued
	}
	return r.issued, nil
}
