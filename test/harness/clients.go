package harness

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/datadir"
)

// ready finds the gateway through the data folder, as the CLI does, and asks it once.
func (d *Daemon) ready(ctx context.Context) error {
	dir, err := datadir.Open(d.Dir)
	if err != nil {
		return err
	}
	endpoint, err := dir.Endpoint()
	if err != nil {
		return err
	}
	// Requests in flight during a restart read these fields.
	if d.URL != endpoint.URL || d.APIKey != dir.APIKey {
		httpClient, err := trusting(endpoint.CACertFile)
		if err != nil {
			return err
		}
		d.URL, d.APIKey, d.HTTP = endpoint.URL, dir.APIKey, httpClient
	}
	d.HTTP.CloseIdleConnections()
	_, err = d.Get(ctx, "/readyz")
	return err
}

func trusting(certFile string) (*http.Client, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 64}
	if certFile != "" {
		pem, err := os.ReadFile(certFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	return &http.Client{Transport: transport}, nil
}

// connect takes what `coppice env` exports, and makes the store's client from it.
func (d *Daemon) connect(ctx context.Context) error {
	// A real shell reads the lines, as a user's would.
	const script = `lines=$("$0" env --data-dir "$1") && eval "$lines" && unset PWD && exec /usr/bin/env -0`
	cmd := Command(ctx, "/bin/sh", "-c", script, Path("bin", "coppice"), d.Dir)
	cmd.Env = []string{}
	out, err := cmd.Text()
	if err != nil {
		return err
	}
	d.exported = strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
	// Without these an E2B SDK would turn to the public service.
	for _, name := range []string{"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_DOMAIN"} {
		if d.Getenv(name) == "" {
			return fmt.Errorf("`coppice env` does not set %s", name)
		}
	}

	if d.Config, err = clientcmd.BuildConfigFromFlags("", d.Getenv("KUBECONFIG")); err != nil {
		return err
	}
	d.Config.QPS = -1
	scheme := runtime.NewScheme()
	if err := errors.Join(v1.AddToScheme(scheme), corev1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme)); err != nil {
		return err
	}
	log.SetLogger(logr.Discard()) // or controller-runtime prints a stack trace
	d.Client, err = client.NewWithWatch(d.Config, client.Options{Scheme: scheme})
	return err
}

// Env is a whole environment for a client: this process's, with the test tools
// first on PATH and with what `coppice env` exports.
func (d *Daemon) Env() []string {
	return slices.Concat(cleanEnv(), d.exported)
}

// Getenv returns a variable that `coppice env` exports.
func (d *Daemon) Getenv(name string) string {
	for _, pair := range d.exported {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// Get fetches a path from the gateway with the API key. Any status but 200 is an error.
func (d *Daemon) Get(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.URL+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-API-Key", d.APIKey)
	response, err := d.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return body, err
}
