package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
)

const (
	agentPort      = "49983"
	maxErrorLength = 4096
)

var errUnknownSandbox = errors.New("the gateway knows no such sandbox")

// gatewayClient calls the E2B API.
type gatewayClient struct {
	url, apiKey string
	// dataDir is empty for another machine's daemon.
	dataDir string
	http    *http.Client
}

func (t *target) gateway() (*gatewayClient, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// A redirect would carry the key to whichever host it names.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	if t.apiURL != "" {
		if parsed, err := url.Parse(t.apiURL); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return nil, fmt.Errorf("--api-url (COPPICE_API_URL) is %q: give a URL such as https://coppice.example:3000", t.apiURL)
		}
		// The data folder's key is never sent to another address.
		if t.apiKey == "" {
			return nil, errors.New("--api-url (COPPICE_API_URL) needs COPPICE_API_KEY: `coppice env --remote` on the daemon's machine prints both")
		}
		return &gatewayClient{url: strings.TrimRight(t.apiURL, "/"), apiKey: t.apiKey, http: client}, nil
	}

	dir, endpoint, err := openServed(*t.dataDir)
	if err != nil {
		return nil, err
	}
	if endpoint.CACertFile != "" {
		certificates, err := os.ReadFile(endpoint.CACertFile)
		if err != nil {
			return nil, fmt.Errorf("read the daemon's certificate: %w", err)
		}
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		roots.AppendCertsFromPEM(certificates)
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &gatewayClient{url: endpoint.URL, apiKey: cmp.Or(t.apiKey, dir.APIKey), dataDir: dir.Path, http: client}, nil
}

// get reads a route beneath /sandboxes/{id} into reply.
func (g *gatewayClient) get(ctx context.Context, id, route string, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, g.url+"/sandboxes/"+url.PathEscape(id)+route, nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-API-Key", g.apiKey)
	response, err := g.http.Do(request)
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return notAnswering(g.url, g.dataDir, cause.Err)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%w: name the daemon's certificate or its CA in SSL_CERT_FILE", err)
	}
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	if response.StatusCode == http.StatusOK {
		if err := json.NewDecoder(response.Body).Decode(reply); err != nil {
			return fmt.Errorf("%s did not answer as a Coppice gateway does: %w", g.url, err)
		}
		return nil
	}
	var failure struct{ Message string }
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorLength)).Decode(&failure) != nil {
		return fmt.Errorf("%s answered %s, and not as a Coppice gateway does", g.url, response.Status)
	}
	if response.StatusCode == http.StatusNotFound {
		return errUnknownSandbox
	}
	return fmt.Errorf("%s answered %s: %s", g.url, response.Status, failure.Message)
}

// agentClient reaches one sandbox's agent through the gateway.
type agentClient struct {
	gateway   *gatewayClient
	id, token string
}

// agent reads the sandbox's details for its token. A connect call would lengthen its life.
func (g *gatewayClient) agent(ctx context.Context, id string) (*agentClient, error) {
	var details struct{ EnvdAccessToken string }
	if err := g.get(ctx, id, "", &details); err != nil {
		return nil, err
	}
	return &agentClient{gateway: g, id: id, token: details.EnvdAccessToken}, nil
}

// Do makes an agentClient a connect.HTTPClient.
func (a *agentClient) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("E2b-Sandbox-Id", a.id)
	request.Header.Set("E2b-Sandbox-Port", agentPort)
	request.Header.Set("X-Access-Token", a.token)
	return a.gateway.http.Do(request)
}
