package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const (
	siteName         = "site.example"
	requestsInSample = 100
	// answer is what each origin returns.
	answer = "hello"
)

// measureProxies sets the time that the port proxy and HTTP rules add to a request against the time that nginx adds.
func measureProxies(ctx context.Context, r *networkRig) ([]figure, error) {
	inbound, err := r.measurePortProxy(ctx)
	if err != nil {
		return nil, err
	}
	outbound, err := r.measureHTTPRules(ctx)
	return append(inbound, outbound...), err
}

// upstream keeps connections open, as the daemon does.
const upstream = `upstream %s { server %s; keepalive 8; keepalive_requests 1000000; keepalive_timeout 600; }`

func (r *networkRig) measurePortProxy(ctx context.Context) ([]figure, error) {
	s, err := r.newSandbox(ctx, "server", v1.SandboxNetwork{})
	if err != nil {
		return nil, err
	}
	origin := netip.AddrPortFrom(s.addresses[0], 8080).String()
	if err := errors.Join(
		r.startNginx(ctx, s.Host, `server { listen 8080; listen 127.0.0.1:8081; return 200 `+answer+`; }`),
		r.startNginx(ctx, nil, fmt.Sprintf(upstream, "origin", origin)+`server {
			listen 127.0.0.1:8082;
			location / { proxy_pass http://origin; proxy_set_header Connection ""; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr; }
		}`),
	); err != nil {
		return nil, err
	}
	name := func(port int) string {
		return fmt.Sprintf("%d-%s.%s", port, s.object.Status.SandboxID, r.Getenv("E2B_DOMAIN"))
	}
	here := new(net.Dialer).DialContext
	took, err := timeRequests(ctx, []route{
		{name: "direct", dial: here, address: origin, host: name(8080)},
		{name: "nginx", dial: here, address: "127.0.0.1:8082", host: name(8080)},
		{name: "coppice", dial: here, address: r.Listen, host: name(8080)},
		{name: "loopback", dial: here, address: r.Listen, host: name(8081)},
	})
	if err != nil {
		return nil, err
	}
	return append(timeAdded("port proxy", took), measured("port proxy: added for a port on loopback", median(took["loopback"])-median(took["direct"]), "µs")), nil
}

func (r *networkRig) measureHTTPRules(ctx context.Context) (figures []figure, err error) {
	r.internet.Name(siteName, siteAddresses[0])
	certificate, err := r.certificateLines(siteName)
	if err != nil {
		return nil, err
	}
	server := `server {
		listen %[1]s:%[2]d %[3]s;
		location / { return 403; }
		location /v1/ {
			limit_except GET { deny all; }
			if ($http_x_role != reader) { return 403; }
			proxy_pass %[4]s://%[4]s; proxy_set_header Connection ""; proxy_set_header Host $http_host;
		}
	}`
	at := func(address netip.Addr, port uint16) string { return netip.AddrPortFrom(address, port).String() }
	open, openErr := r.newSandbox(ctx, "client", v1.SandboxNetwork{})
	ruled, ruledErr := r.newSandbox(ctx, "client", v1.SandboxNetwork{HTTP: []v1.HTTPRule{{
		Domain: siteName, Allow: []v1.HTTPMatch{{Methods: []string{"GET"}, PathPrefix: "/v1", Headers: map[string]string{"X-Role": "reader"}}},
	}}})
	if err := errors.Join(openErr, ruledErr,
		r.startNginx(ctx, r.internet.Host, certificate+`server { listen 80; listen 443 ssl; return 200 `+answer+`; }`),
		r.startNginx(ctx, nil, certificate+
			fmt.Sprintf(`proxy_ssl_verify on; proxy_ssl_server_name on; proxy_ssl_name %s; proxy_ssl_trusted_certificate "%s";`, siteName, r.internet.CAFile)+
			fmt.Sprintf(upstream, "http", at(siteAddresses[0], 80))+fmt.Sprintf(server, uplinkAddress, 80, "", "http")+
			fmt.Sprintf(upstream, "https", at(siteAddresses[0], 443))+fmt.Sprintf(server, uplinkAddress, 443, "ssl", "https")),
	); err != nil {
		return nil, err
	}
	for _, port := range []uint16{80, 443} {
		// No sandbox reaches the host, so nginx's client is on the test host. Every route then crosses two links each way.
		secure := port == 443
		took, err := timeRequests(ctx, []route{
			{name: "direct", dial: open.DialContext, address: at(siteAddresses[0], port), host: siteName, secure: secure},
			{name: "nginx", dial: r.internet.DialContext, address: at(uplinkAddress, port), host: siteName, secure: secure, hasRules: true},
			{name: "coppice", dial: ruled.DialContext, address: at(siteAddresses[0], port), host: siteName, secure: secure, hasRules: true},
		})
		if err != nil {
			return nil, err
		}
		figures = append(figures, timeAdded(map[bool]string{false: "HTTP rules", true: "HTTP rules with TLS"}[secure], took)...)
	}
	return figures, nil
}

func timeAdded(name string, took timings) []figure {
	direct := median(took["direct"])
	ours, theirs := median(took["coppice"])-direct, median(took["nginx"])-direct
	// A machine so noisy that nginx seems to add nothing must not pass for a win.
	const resolution = 0.001
	return []figure{
		measured(name+": a direct request, median", direct, "µs"), measured(name+": added by coppice", ours, "µs"), measured(name+": added by nginx", theirs, "µs"),
		measured(name+": ratio of the times added", ours/max(theirs, resolution), "x nginx").atMost(3),
	}
}

// route is one way to an origin.
type route struct {
	name, address, host string
	dial                func(ctx context.Context, network, address string) (net.Conn, error)
	secure, hasRules    bool
}

// session is an open connection of HTTP/1.1. It is bare, so that the client's own time varies little.
type session struct {
	net.Conn
	replies *bufio.Reader
	host    string
}

func (r route) open(ctx context.Context) (*session, error) {
	conn, err := r.dial(ctx, "tcp", r.address)
	if err != nil {
		return nil, err
	}
	if r.secure {
		// The handshake is off the clock, and the routes' certificates have different issuers.
		conn = tls.Client(conn, &tls.Config{ServerName: r.host, InsecureSkipVerify: true})
	}
	return &session{conn, bufio.NewReader(conn), r.host}, conn.SetDeadline(time.Now().Add(5 * time.Minute))
}

func (s *session) request(method string, want int) error {
	if _, err := io.WriteString(s, method+" /v1/items HTTP/1.1\r\nHost: "+s.host+"\r\nX-Role: reader\r\n\r\n"); err != nil {
		return err
	}
	reply, err := http.ReadResponse(s.replies, nil)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(reply.Body)
	if err == nil && (reply.StatusCode != want || want == http.StatusOK && string(body) != answer) {
		err = fmt.Errorf("%s gave %s: %s", method, reply.Status, body)
	}
	return err
}

// try makes a request on a connection of its own.
func (r route) try(ctx context.Context, method string, want int) error {
	s, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	return s.request(method, want)
}

// timeRequests gives each route's median microseconds for a request, in each turn.
func timeRequests(ctx context.Context, routes []route) (timings, error) {
	var contenders []contender
	for _, r := range routes {
		err := harness.Poll(ctx, func() error { return r.try(ctx, http.MethodGet, http.StatusOK) })
		if err == nil && r.hasRules {
			err = r.try(ctx, http.MethodDelete, http.StatusForbidden)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.name, err)
		}
		s, err := r.open(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { _ = s.Close() }()
		contenders = append(contenders, contender{r.name, func() (float64, error) {
			took := make([]float64, requestsInSample)
			for i := range took {
				began := time.Now()
				if err := s.request(http.MethodGet, http.StatusOK); err != nil {
					return 0, err
				}
				took[i] = microseconds(time.Since(began))
			}
			return median(took), nil
		}})
	}
	return inTurns(ctx, sized(151, 15), contenders...)
}
