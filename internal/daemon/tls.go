package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
)

// certificate is the gateway's. A renewed one is served without a restart.
type certificate struct {
	*certwatcher.CertWatcher
	leaf *x509.Certificate
}

// loadCertificate returns nil when the gateway serves plain HTTP.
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
	return &certificate{CertWatcher: watcher, leaf: pair.Leaf}, nil
}

func (c *certificate) config() *tls.Config {
	return &tls.Config{GetCertificate: c.GetCertificate, MinVersion: tls.VersionTLS12}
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
