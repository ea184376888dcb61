package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"coppice.dev/coppice/internal/netpolicy"
)

// maxReportedRequest bounds the text that a denial takes from a sandbox.
const maxReportedRequest = 256

// request is one of a sandbox's, with what routing has found out.
type request struct {
	*http.Request
	client *client
	// It came either in an HTTP/1 session or as an HTTP/2 stream.
	session *session
	stream  http.ResponseWriter
	// wide is whether it is one of wideStreams.
	wide bool

	subject Subject
	way     way
	// secure is whether it goes on over TLS.
	secure bool
	// prefix is what the credential proxy took off the path.
	prefix string
}

// failure reports an error, and says what to tell the sandbox. No error that reaches it holds a secret.
func (e *Edge) failure(c *client, err error) (status int, text string) {
	e.report(c.from, err)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.status != http.StatusBadGateway {
		return refused.status, "Coppice refused this request: " + refused.Rule
	}
	return http.StatusBadGateway, "Coppice could not forward this request: " + err.Error()
}

// handle judges a request and forwards it. After an error, nothing has been written to the client.
func (e *Edge) handle(r *request) error {
	c, limit := r.client, e.limits.requests
	if r.session == nil {
		limit = e.limits.streams
	}
	if !limit.take(c.from.uid) {
		return &refusal{Denial{Flow: c.flow(), Rule: limit.rule()}, http.StatusTooManyRequests}
	}
	defer limit.release(c.from.uid)
	if r.wide = r.session == nil && e.limits.wideStreams.take(c.from.uid); r.wide {
		defer e.limits.wideStreams.release(c.from.uid)
	}
	var found bool
	if r.subject, found = e.subjectOf(c.ctx, c.from); !found {
		return errRulesChanged
	}
	keepEscapes(r.URL)
	route := e.routeByHost
	if e.isCredentialProxy(c.to) {
		route = e.routeByToken
	}
	if err := route(r); err != nil {
		return err
	}
	policy, name := r.subject.Policy, r.way.flow.Name
	if rule := r.judge(policy); rule != "" {
		return r.refusal(rule, http.StatusForbidden)
	}
	if r.Method == http.MethodConnect {
		return e.tunnelConnect(r)
	}
	inFlight := &watch{from: c.from, policy: policy, cut: c.abort, holds: func(next *netpolicy.Policy) bool {
		return r.way.holds(next) && r.judge(next) == "" && (!r.secure || maps.Equal(injectionFor(policy, name), injectionFor(next, name)))
	}}
	if err := e.keep(inFlight); err != nil {
		return err
	}
	defer e.watches.remove(inFlight)
	injected, err := e.injectedHeaders(r)
	if err != nil {
		return r.refusal(err.Error(), http.StatusBadGateway)
	}
	if r.session == nil {
		return e.forwardHTTP2(r, injected)
	}
	return e.forwardHTTP1(r, injected)
}

func (r *request) refusal(rule string, status int) *refusal {
	text := r.Method + " " + r.URL.EscapedPath()
	return &refusal{Denial{Flow: r.way.flow, Request: text[:min(len(text), maxReportedRequest)], Rule: rule}, status}
}

// routed is the way that some rules gave to a Host header.
type routed struct {
	policy *netpolicy.Policy
	host   string
	way    way
}

// routeByHost reads the one host of a request. net/http has put an absolute URI's in the Host header's place.
func (e *Edge) routeByHost(r *request) (err error) {
	c, flow, policy := r.client, r.client.flow(), r.subject.Policy
	if r.secure = c.speech == secure; r.URL.Opaque != "" || r.URL.User != nil {
		return &refusal{Denial{Flow: flow, Rule: "the request's target is malformed"}, http.StatusBadRequest}
	}
	if last := c.lastRouted.Load(); last != nil && last.policy == policy && last.host == r.Host {
		r.way = last.way
		return nil
	}
	var ok bool
	switch flow.Name, ok = parseAuthority(r.Host); {
	case !ok:
		return &refusal{Denial{Flow: c.flow(), Rule: "the request's host is malformed"}, http.StatusBadRequest}
	case r.secure && flow.Name != c.name:
		return refuse(c.flow(), fmt.Sprintf("the Host header must be the TLS name, %s, where HTTP rules or injected headers apply", c.name))
	}
	if r.way, err = e.plan(c.ctx, policy, flow, c.speech); err != nil {
		return err
	}
	// A plain connection has no name until its first request.
	if c.lastRouted.Swap(&routed{policy, r.Host, r.way}) == nil && !r.secure {
		w := &watch{from: c.from, policy: policy, holds: r.way.holds, cut: c.abort}
		if err := e.keep(w); err != nil {
			return err
		}
		context.AfterFunc(c.ctx, func() { e.watches.remove(w) })
	}
	return nil
}

func parseAuthority(authority string) (name string, ok bool) {
	// What follows a colon stays in the host unless it is a port.
	name, ok = parseHost((&url.URL{Host: authority}).Hostname())
	return name, ok && (name == "" || !strings.Contains(authority, "["))
}

// judge returns the rule against a request, if there is one.
func (r *request) judge(policy *netpolicy.Policy) string {
	name := r.way.flow.Name
	if r.Method == http.MethodConnect && (r.secure || r.ProtoMajor != 1 || r.way.byName || opens(policy, name)) {
		return "CONNECT passes only to a proxy that is allowed by its address, and not for a domain with HTTP rules or injected headers"
	}
	if r.secure && len(injectionFor(policy, name)) > 0 && echoesHeaders(r.Request) {
		return "TRACE is refused where headers are injected, since its reply would show them"
	}
	return judgeRequest(policy, name, r.Request)
}
