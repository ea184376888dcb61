package gitfetch

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
)

const maxRedirects = 5

func (r Remote) openHTTP(over *line, credentials Credentials) (session, error) {
	var auth transport.AuthMethod
	var trust tls.Config
	if token := credentials.token(); token != "" {
		auth = &githttp.BasicAuth{Username: credentials.username(), Password: token}
	}
	if pem := credentials.text(authorityKey); pem != "" {
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return nil, fmt.Errorf("the Secret's %s holds no certificate: give one as PEM", authorityKey)
		}
	}
	if credentials != nil && auth == nil && trust.RootCAs == nil {
		return nil, fmt.Errorf("the Secret has neither %s nor %s: add one, or give an SSH URL to use a deploy key", tokenKey, authorityKey)
	}
	endpoint, err := transport.NewEndpoint(r.url.String())
	if err != nil {
		return nil, err
	}
	return githttp.NewClient(&http.Client{
		// Compression would get round the line's count.
		Transport: &http.Transport{DialContext: over.dial, TLSClientConfig: &trust, DisableCompression: true, DisableKeepAlives: true},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			if next.URL.Host != r.url.Host || next.URL.Scheme != r.url.Scheme || len(before) > maxRedirects {
				return errors.New("the server redirects to another server, or in a loop: put the repository's new address in spec.url")
			}
			return nil
		},
	}).NewUploadPackSession(endpoint, auth)
}
