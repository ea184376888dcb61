package egress

import (
	"bufio"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/netpolicy"
)

func passes(t *testing.T, rule netpolicy.HTTPRule, text string) bool {
	t.Helper()
	line, headers, _ := strings.Cut(text, "\n")
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\nHost: a.example\n" + headers + "\n\n")))
	if err != nil {
		t.Fatal(err)
	}
	rule.Domain = "*.example"
	return DecideRequest(&netpolicy.Policy{HTTP: []netpolicy.HTTPRule{rule}}, Question{Host: "a.example"}, request).Allowed
}

func TestAnEntryAllowsOnlyWhatEveryServerReadsAlike(t *testing.T) {
	rule := netpolicy.HTTPRule{Allow: []netpolicy.HTTPMatch{
		{Methods: []string{"GET"}, PathPrefix: "/v1/a b"},
		{PathPrefix: "/roles", Headers: map[string]string{"X-Role": "reader", "X-Id": "*"}},
	}}
	for text, want := range map[string]bool{
		"GET /v1/a%20b": true, "GET /v1/a%20b/": true, "GET /%761/a%20b/@scope%2fname?q=../..": true, "GET /v1/a%20b/x..y//z": true,
		"GET /v1/a%20bc": false, "GET /v1": false, "GET /V1/a%20b": false, "GET //v1/a%20b": false, "GET /v1%2fa%20b": false,
		"GET /v1/a%20b/../x": false, "GET /v1/a%20b/%2e%2E/x": false, "GET /v1/a%20b/..%2fx": false, "GET /v1/a%20b/%252e%252e/x": false,
		"GET /v1/a%20b/..;/x": false, `GET /v1/a%20b/..\x`: false, "GET /v1/a%20b/%252525252e": false, "OPTIONS *": false,
		"POST /v1/a%20b": false, "get /v1/a%20b": false, "GET /v1/a%20b\nX-HTTP-Method-Override: DELETE": false,
		"GET /v1/a%20b\nUpgrade: WebSocket": true, "GET /v1/a%20b\nUpgrade: SPDY/3.1": false,
		"PUT /roles\nx-role: reader\nX-Id: 1": true, "PUT /roles\nX-Role: reader": false, "PUT /roles\nX_Role: reader\nX-Id: 1": false,
		"PUT /roles\nX-Role: reader\nX-Role: admin\nX-Id: 1": false, "PUT /roles\nX-Role: reader\nX_Role: admin\nX-Id: 1": false,
		"PUT /roles\nX-Role: reader\nX-Id: 1\nConnection: x-role": false,
	} {
		if passes(t, rule, text) != want {
			t.Errorf("%q passes: %v", text, !want)
		}
	}
}

func TestAnEntryDeniesWhatAnyServerMayReadAsIt(t *testing.T) {
	rule := netpolicy.HTTPRule{Deny: []netpolicy.HTTPMatch{
		{PathPrefix: "/v1/admin"}, {Methods: []string{"DELETE"}}, {Headers: map[string]string{"X-Role": "admin"}},
	}}
	for text, want := range map[string]bool{
		"GET /v1/administrators": true, "GET /v1": true, "GET /x/v1/admin": true, "GET /?/v1/admin": true, "GET /\nX-Role: administrator": true,
		"GET /v1/admin": false, "GET //v1///admin/": false, "GET /v1/./admin": false, "GET /x/../v1/admin": false, "GET /v1%2Fadmin": false,
		"GET /V1/%41dmin": false, "GET /v1/%2561dmin": false, "GET /v1;a%2fb/admin;c": false, `GET /v1\admin.`: false, "GET /v1/admin%00": false,
		"GET /v1/admin#x": false, "GET http://a.example/v1/admin": false, "delete /": false, "POST /\nX-Method-Override: delete": false,
		"GET /\nX-Role: reader\nX-Role: admin": false, "GET /\nX-Role: reader, Admin": false, "GET /\nX_ROLE: admin": false,
	} {
		if passes(t, rule, text) != want {
			t.Errorf("%q passes: %v", text, !want)
		}
	}
}

func TestNoPathThatPassesIsCleanedIntoOneThatIsDenied(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	pieces := []string{"/", "/", "/", "a", "a", "b", "b", ".", "..", "%2f", "%2e", "%61", "%62", ";"}
	rule := netpolicy.HTTPRule{Allow: []netpolicy.HTTPMatch{{PathPrefix: "/a"}}, Deny: []netpolicy.HTTPMatch{{PathPrefix: "/a/b"}}}
	for range 20000 {
		target := "/a"
		for range random.IntN(8) {
			target += pieces[random.IntN(len(pieces))]
		}
		decoded, _ := url.PathUnescape(target)
		cleaned := path.Clean(decoded) + "/"
		if passes(t, rule, "GET "+target) && (!strings.HasPrefix(cleaned, "/a/") || strings.HasPrefix(cleaned, "/a/b/")) {
			t.Fatalf("%s passes, and leads to %s", target, cleaned)
		}
	}
}
