package gateway

import (
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
)

const routePort = "port"

// servePort asks for no token: as on E2B, a port is open to whoever knows the sandbox's id.
func (x *exchange) servePort() *apiError {
	x.route = routePort
	if x.to.port == 0 {
		return badRequest("a sandbox's port must be a number from 1 to 65535")
	}
	if refusal := x.findSandbox(); refusal != nil {
		return refusal
	}
	x.forward(x.r.Context(), &httputil.ReverseProxy{Rewrite: x.rewriteForPort, FlushInterval: -1}, x.guardPortReply)
	return nil
}

func (x *exchange) rewriteForPort(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host = "http", addressOf(x.to.port)
	// The query is the application's, even where Go would not parse it.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	header := r.Out.Header
	header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
	r.SetXForwarded()
	if r.In.Header.Get("X-Forwarded-Proto") == "https" {
		header.Set("X-Forwarded-Proto", "https")
	}
	for _, name := range []string{headerSandboxID, headerSandboxPort, headerAccessToken, "E2b-Traffic-Access-Token", "Expect"} {
		delete(header, name)
	}
	// Applications have keys of their own in these two, so only Coppice's is taken out.
	for _, name := range []string{headerAPIKey, "Authorization"} {
		if slices.ContainsFunc(header[name], x.isCredential) {
			delete(header, name)
		}
	}
}

func (x *exchange) isCredential(value string) bool {
	if token := bearerToken(value); token != "" {
		value = token
	}
	return x.gateway.keys.isKey(value) || equalSecrets(value, x.sandbox.token)
}

func (x *exchange) guardPortReply(header http.Header) {
	for name := range header {
		// nginx obeys these, and X-Accel-Redirect would have it fetch any of its own locations.
		if strings.HasPrefix(name, "X-Accel-") {
			delete(header, name)
		}
	}
	if !x.to.ownOrigin {
		header.Del("Set-Cookie")
		confine(header)
	}
}
