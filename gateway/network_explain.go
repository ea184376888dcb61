package gateway

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"
	"golang.org/x/net/http/httpguts"

	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/internal/netpolicy"
)

const maxDestinationBytes = 4096

var schemePorts = map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443", "ssh": "22", "git": "9418", "postgres": "5432", "postgresql": "5432"}

func (g *Gateway) explain(c *gin.Context, s *sandbox) *apiError {
	to, refusal := destinationToExplain(c.Request.URL.Query())
	if refusal != nil {
		return refusal
	}
	ctx, cancel := context.WithTimeout(c.Request.Context(), hostWait)
	defer cancel()
	explanation, err := g.host.Explain(ctx, string(s.UID), to)
	if err != nil {
		return networkError(s, "rules", err)
	}
	return reply(c, http.StatusOK, explanation)
}

// destinationToExplain takes HOST:PORT or a URL. No refusal quotes the whole, since a pasted URL may hold a password.
func destinationToExplain(query url.Values) (to hostapi.Destination, refusal *apiError) {
	const forms = "HOST:PORT, [IPv6]:PORT or a URL"
	text := strings.TrimSpace(query.Get("to"))
	if text == "" || len(text) > maxDestinationBytes {
		return to, badRequest("to must be %s, of up to %d bytes", forms, maxDestinationBytes)
	}
	if address, err := netip.ParseAddr(text); err == nil && address.Is6() {
		text = "[" + address.WithZone("").String() + "]"
	}
	if scheme, _, found := strings.Cut(text, "://"); !found || strings.Contains(scheme, "/") {
		text = "//" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || strings.Contains(parsed.Hostname(), ":") && !strings.HasPrefix(parsed.Host, "[") {
		return to, badRequest("the destination must be %s, with a number for its port", forms)
	}
	if address, err := netip.ParseAddr(parsed.Hostname()); err == nil {
		to.Host = address.Unmap().WithZone("").String()
	} else if to.Host, err = netpolicy.ParseName(parsed.Hostname()); err != nil {
		return to, badRequest("the destination's host %.260q is neither an address nor a name such as example.org", parsed.Hostname())
	}

	to.Protocol, to.Scheme = hostapi.TCP, parsed.Scheme
	if parsed.Scheme == hostapi.UDP || parsed.Scheme == hostapi.ICMP {
		to.Protocol = parsed.Scheme
	}
	switch to.Protocol = cmp.Or(strings.ToLower(query.Get("protocol")), to.Protocol); to.Protocol {
	case hostapi.ICMP:
		if parsed.Port() != "" {
			return to, badRequest("icmp has no ports: give only the host")
		}
	case hostapi.TCP, hostapi.UDP:
		port, err := strconv.ParseUint(cmp.Or(parsed.Port(), schemePorts[parsed.Scheme]), 10, 16)
		if to.Port = uint16(port); err != nil || port == 0 {
			return to, badRequest("the destination needs a port from 1 to 65535: give %s", forms)
		}
	default:
		return to, badRequest("protocol must be tcp, udp or icmp, not %.64q", query.Get("protocol"))
	}

	isWeb := schemePorts[parsed.Scheme] == "80" || schemePorts[parsed.Scheme] == "443" || parsed.Scheme == "" && parsed.Path != ""
	switch asksOfRequest := query.Get("method") != "" || query.Has("header"); {
	case to.Protocol != hostapi.TCP && asksOfRequest:
		return to, badRequest("a method or a header goes only with tcp")
	case to.Protocol == hostapi.TCP && (isWeb || asksOfRequest):
		to.Request, refusal = requestToExplain(query, parsed)
	}
	return to, refusal
}

func requestToExplain(query url.Values, to *url.URL) (*hostapi.Request, *apiError) {
	method, headers := strings.ToUpper(cmp.Or(query.Get("method"), http.MethodGet)), http.Header{}
	// A method has the shape of a header's name.
	if !httpguts.ValidHeaderFieldName(method) {
		return nil, badRequest("method must be such as GET or POST, not %.64q", query.Get("method"))
	}
	for _, header := range query["header"] {
		name, value, found := strings.Cut(header, ":")
		if name = strings.TrimSpace(name); !found || !httpguts.ValidHeaderFieldName(name) {
			return nil, badRequest(`a header is written "Name: value"`)
		}
		headers.Add(name, strings.TrimSpace(value))
	}
	return &hostapi.Request{Method: method, Path: cmp.Or(to.EscapedPath(), "/"), Headers: headers}, nil
}
