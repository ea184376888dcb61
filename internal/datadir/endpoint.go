package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
)

// ErrNeverServed means that the installation has no endpoint yet.
var ErrNeverServed = errors.New("no daemon has served")

// Endpoint is where the daemon listened when it last started.
type Endpoint struct {
	// URL reaches the gateway from this machine.
	URL string `json:"url"`
	// PublicURL reaches it from others. It is empty without --public-url.
	PublicURL string `json:"publicURL,omitempty"`
	// Domain is the parent of sandboxes' host names.
	Domain string `json:"domain"`
	// CACertFile is the absolute path of a PEM file that vouches for the gateway, if it serves TLS.
	CACertFile string `json:"caCertFile,omitempty"`
	// CABundleFile holds the public CAs and the gateway's private one, if it has one.
	CABundleFile string `json:"caBundleFile,omitempty"`
	// KubeListen is the value of --kube-listen. It is empty for the default, a loopback port.
	KubeListen string `json:"kubeListen,omitempty"`
}

// WriteEndpoint records the endpoint and the operator's kubeconfig. It needs the lock.
func (d *Dir) WriteEndpoint(endpoint Endpoint, kubeconfig []byte) error {
	text, err := json.MarshalIndent(endpoint, "", "  ")
	if err != nil {
		return err
	}
	// In this order, whoever finds an endpoint also finds a kubeconfig.
	if err := d.write(kubeconfigFile, kubeconfig); err != nil {
		return err
	}
	return d.write(endpointFile, append(text, '\n'))
}

// Endpoint returns what WriteEndpoint last recorded. The daemon may have stopped since.
func (d *Dir) Endpoint() (Endpoint, error) {
	var endpoint Endpoint
	err := d.readJSON(endpointFile, &endpoint)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w %s yet", ErrNeverServed, d.Path)
	}
	return endpoint, err
}
