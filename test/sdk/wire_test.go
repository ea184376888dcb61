package sdk_test

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/sandboxid"
)

type headers map[string]string

type reply struct {
	*http.Response
	body string
}

// open sends "METHOD /path" to the gateway. The caller closes the reply's body.
func open(t *testing.T, route string, body io.Reader, with headers) *http.Response {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, daemon.URL+path, body)
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	for name, value := range with {
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(with["Host"], request.Host)
	response, err := daemon.HTTP.Transport.RoundTrip(request)
	must(t, err)
	return response
}

// send makes a request that must get this status.
func send(t *testing.T, status int, route, body string, with headers) reply {
	t.Helper()
	response := open(t, route, strings.NewReader(body), with)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%s gave %d, want %d: %.500s", route, response.StatusCode, status, text)
	}
	return reply{response, string(text)}
}

// call is send with the API key.
func call(t *testing.T, status int, route, body string) reply {
	t.Helper()
	return send(t, status, route, body, headers{"X-API-Key": daemon.APIKey})
}

func decode[T any](t *testing.T, r reply) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(r.body), &value))
	return value
}

type sandbox struct {
	object    *v1.Sandbox
	id, token string
}

func newSandbox(t *testing.T, spec v1.SandboxSpec) sandbox {
	t.Helper()
	object := daemon.NewSandbox(t, spec)
	id := sandboxid.Of(object.Namespace, object.Name, string(object.UID))
	details := decode[struct{ EnvdAccessToken string }](t, call(t, http.StatusOK, "GET /sandboxes/"+id, ""))
	return sandbox{object, id, details.EnvdAccessToken}
}

// envd returns the headers that SDKs send to a sandbox's agent, and more.
func (s sandbox) envd(more ...headers) headers {
	all := headers{"E2b-Sandbox-Id": s.id, "E2b-Sandbox-Port": "49983", "X-Access-Token": s.token}
	for _, extra := range more {
		maps.Copy(all, extra)
	}
	return all
}
