// Package authority is a private certificate authority kept in one file. It is not offered to other programs.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/google/renameio/v2"
)

const (
	lifetime = 20 * 365 * 24 * time.Hour
	// skew lets a client whose clock is behind accept a new certificate.
	skew = 24 * time.Hour
)

// Authority signs servers' certificates.
type Authority struct {
	root tls.Certificate
}

// Open reads the authority's certificate and key, or makes them if the file is missing.
func Open(path, name string) (*Authority, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if content, err = create(name); err == nil {
			err = renameio.WriteFile(path, content, 0o600)
		}
	}
	if err != nil {
		return nil, err
	}
	root, err := tls.X509KeyPair(content, content)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: restore it, or remove it to get a new authority: %w", path, err)
	}
	return &Authority{root: root}, nil
}

func create(name string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	root := &x509.Certificate{
		// Clients find a root by its name, so two installations' must differ.
		Subject:   pkix.Name{CommonName: name + " " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(lifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return append(certificatePEM(der), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...), err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// PEM is the certificate that clients must trust.
func (a *Authority) PEM() []byte {
	return certificatePEM(a.root.Leaf.Raw)
}

// Issue makes a certificate, with a new key, for names and addresses.
func (a *Authority) Issue(validFor time.Duration, hosts ...string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Coppice"}},
		NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(validFor),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, address)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.root.Leaf, key.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err = x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
