package egress

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"coppice.dev/coppice/internal/netpolicy"
)

// routeByToken turns a request to the credential proxy into the one that the sandbox could have sent to the upstream itself.
func (e *Edge) routeByToken(r *request) error {
	token, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	g, rule := e.readToken(r.client.from.uid, token)
	if rule != "" {
		return refuse(r.client.flow(), rule)
	}
	r.Request = r.WithContext(r.Context())
	r.Host, r.URL = g.authority(), &url.URL{Path: unescape("/" + rest), RawPath: "/" + rest, RawQuery: r.URL.RawQuery}
	r.secure, r.prefix = true, "/"+token
	// Addresses are judged as they are dialled, and each connection has a watch of its own.
	flow := netpolicy.Flow{Protocol: netpolicy.TCP, To: netip.AddrPortFrom(netip.IPv4Unspecified(), g.port), Name: g.name}
	r.way = way{route{flow: flow, byName: true}, func(*netpolicy.Policy) bool { return true }}
	return nil
}

// keepRedirectInside sends a client of the credential proxy back to it, if the upstream points at itself.
func (r *request) keepRedirectInside(reply *http.Response) {
	if r.prefix == "" {
		return
	}
	target, err := url.Parse(reply.Header.Get("Location"))
	if err != nil || !strings.HasPrefix(target.Path, "/") {
		return
	}
	if target.Host == "" || target.Scheme != "http" && strings.EqualFold(strings.TrimSuffix(target.Host, ":443"), r.Host) {
		target.Scheme, target.User, target.Host = "", nil, ""
		reply.Header.Set("Location", r.prefix+target.String())
	}
}
