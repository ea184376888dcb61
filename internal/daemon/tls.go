package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"coppice.dev/coppice/gateway"
)

// certificate is the gateway's. A renewed one is served without a restart.
type certificate struct {
	current func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// watch is nil if nothing needs to run in the background.
	watch func(context.Context) error
	leaf  *x509.Certificate
	// caFile and bundleFile are as in datadir.Endpoint.
	caFile, bundleFile string
}

// loadCertificate returns nil unless the operator gave one.
func loadCertificate(config Config) (*certificate, error) {
	if config.TLSCert == "" {
		return nil, nil
	}
	watcher, err := certwatcher.New(config.TLSCert, config.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	pair, err := watcher.GetCertificate(nil)
	if err != nil {
		return nil, err
	}
	file, err := filepath.Abs(config.TLSCert)
	return &certificate{current: watcher.GetCertificate, watch: watcher.Start, leaf: pair.Leaf, caFile: file}, err
}

// config keeps HTTP/2 from the SDKs: Node's client fails other calls while an upload fills its session's memory.
// It goes to clients that speak nothing else, as gRPC's, and to those that ask for a sandbox's own server by name.
func (c *certificate) config() *tls.Config {
	preferring := func(protocols ...string) *tls.Config {
		return &tls.Config{GetCertificate: c.current, MinVersion: tls.VersionTLS12, NextProtos: protocols}
	}
	http1, http2 := preferring("http/1.1"), preferring("h2", "http/1.1")
	config := http2.Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if gateway.NamesTenantPort(hello.ServerName) || !slices.Contains(hello.SupportedProtos, "http/1.1") {
			return http2, nil
		}
		return http1, nil
	}
	return config
}

// firstValid returns the first of the names that the certificate covers, or else the first name.
func (c *certificate) firstValid(names []string) string {
	for _, name := range names {
		if c.leaf.VerifyHostname(name) == nil {
			return name
		}
	}
	return names[0]
}
