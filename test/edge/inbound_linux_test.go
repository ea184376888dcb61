package edge

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc/codes"

	v1 "coppice.dev/coppice/apis/v1"
)

var privatePorts = v1.SandboxNetwork{AllowPublicTraffic: new(false)}

func (in inbound) dialWebSocket(host string) *websocket.Conn {
	in.Helper()
	socket, response, err := websocket.DefaultDialer.DialContext(in.Context(), "ws://"+in.address(), http.Header{"Host": {host}})
	in.ok(err)
	in.ok(response.Body.Close())
	in.Cleanup(func() { _ = socket.Close() })
	in.ok(socket.WriteMessage(websocket.TextMessage, []byte("hello")))
	if _, echo, err := socket.ReadMessage(); string(echo) != "hello" {
		in.Fatalf("got %q, %v", echo, err)
	}
	return socket
}

func TestLoopbackPortsCarryEveryKindOfHTTP(t *testing.T) {
	t.Parallel()
	in := newInbound(t, daemon, v1.SandboxSpec{Network: v1.SandboxNetwork{AllowInternetAccess: new(false), HTTPSPorts: []int32{8443, 9443}}})
	if in.token != "" {
		t.Error("a public sandbox has a traffic token")
	}
	byHeaders := func(port string) []string { return []string{"E2b-Sandbox-Id", in.id, "E2b-Sandbox-Port", port} }

	// Port 8001 is not on loopback, so the agent carries it, as it does every port on FreeBSD.
	for _, host := range []string{in.host(8000), in.host(8001)} {
		first := in.want(in.visit(strings.ToUpper(host), "GET /a?b", "", "Connection", "X-Hop", "X-Hop", "1"), http.StatusOK, `"url":"/a?b"`)
		if next := in.visit(host, "POST /", "small"); next.field("peer") != first.field("peer") {
			t.Errorf("the connection was not used again: %s, then %s", first.body, next.body)
		}
		if first.Header["Content-Type"] != nil || first.field("x-hop") != "" {
			t.Errorf("the server saw %s, and the client %v", first.body, first.Header)
		}
		in.want(in.visit(host, "HEAD /", ""), http.StatusOK)
		in.dialWebSocket(host)
	}
	in.want(in.visit("", "GET /", "", byHeaders("8006")...), http.StatusOK)
	in.want(in.visit(in.host(8443), "GET /", ""), http.StatusOK, `"tls":"true"`)
	in.want(in.visit(in.host(7000), "GET /", ""), http.StatusBadGateway, "no usable reply")
	for _, protocol := range []string{"--http1.0", "--http2", "--http2-prior-knowledge"} {
		if out := daemon.Command(t.Context(), "curl", "-fsS", protocol, "http://"+in.host(8000)+"/echo", "-d", "by curl").Must(t); out != "by curl" {
			t.Errorf("curl %s got %q", protocol, out)
		}
	}
	large := strings.Repeat("0123456789abcdef", 1<<19)
	if in.visit(in.host(8000), "PUT /echo", large).body != large {
		t.Error("a large body came back changed")
	}
	if got := in.visit("", "GET /trailer", "", byHeaders("8000")...).Trailer; fmt.Sprint(got) != "map[X-Sum:[42]]" {
		t.Errorf("got the trailers %v", got)
	}

	in.firstEvent(in.open(in.host(8000), "GET /events", nil))
	in.firstEvent(in.open(in.host(8000), "GET /half", nil))
	in.dialWebSocket(in.host(8443))
	in.chat(in.dialGRPC(in.address(), in.host(9000), nil))
	in.chat(in.dialGRPC(in.address(), in.host(9443), nil))
	in.chat(in.dialGRPC(in.address(), in.address(), nil), byHeaders("9000")...)
	in.wantGRPC(in.dialGRPC(in.address(), in.host(9001), nil), codes.Unavailable, "nothing listens on port 9001")
}

func TestOnlyTrafficThatIsLetInWakesASandbox(t *testing.T) {
	t.Parallel()
	in := newInbound(t, daemon, v1.SandboxSpec{Network: privatePorts, Lifecycle: v1.Lifecycle{AutoResume: true}})
	signed, rpc := in.preview("port=8000"), in.dialGRPC(in.address(), in.host(9000), nil)
	accessToken := in.api(http.StatusOK, "GET /sandboxes/"+in.id, "").field("envdAccessToken")

	in.pause(true)
	in.want(in.visit(in.host(8000), "GET /", ""), http.StatusForbidden, `"sandboxId":"`+in.id, `"code":403`, "Token header 'e2b-traffic-access-token' is missing")
	for _, wrong := range []string{"x", accessToken, daemon.APIKey} {
		in.want(in.visit("", "GET /", "", "E2b-Sandbox-Id", in.id, "E2b-Sandbox-Port", "8000", trafficTokenHeader, wrong), http.StatusForbidden, "token is invalid")
	}
	in.want(in.visit(strings.Replace(signed, "8000", "8006", 1), "GET /", ""), http.StatusForbidden)
	in.want(in.visit(in.host(8000), "OPTIONS /", ""), http.StatusForbidden)
	preflight := in.visit(in.host(8000), "OPTIONS /", "", "Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", trafficTokenHeader)
	if in.want(preflight, http.StatusNoContent).Header.Get("Access-Control-Allow-Headers") != trafficTokenHeader {
		t.Errorf("the preflight got %v", preflight.Header)
	}
	in.wantGRPC(rpc, codes.PermissionDenied, "is missing")
	in.want(in.visit("", "GET /sandboxes/"+in.id+"/port-forward?port=8000", "", trafficTokenHeader, in.token), http.StatusUnauthorized)
	if !in.isPaused() {
		t.Fatal("a refused request woke it")
	}

	in.chat(rpc, trafficTokenHeader, in.token)
	in.pause(true)
	in.dialWebSocket(signed)
	in.pause(true)
	in.firstEvent(in.open(signed, "GET /events", nil))
	// Its server has to start again.
	in.pause(false)
	if seen := in.want(in.visit(in.host(8000), "GET /", "", trafficTokenHeader, in.token), http.StatusOK); strings.Contains(seen.body, in.token) {
		t.Errorf("the server saw %s", seen.body)
	}
}

func TestClosingPortsToThePublicEndsItsStreams(t *testing.T) {
	t.Parallel()
	in := newInbound(t, daemon, v1.SandboxSpec{})
	events, socket, signed := in.open(in.host(8000), "GET /events", nil), in.dialWebSocket(in.host(8000)), in.dialWebSocket(in.preview("port=8000"))
	in.patch(`{"network":{"allowPublicTraffic":false}}`)
	if _, err := io.ReadAll(events.Body); err == nil {
		t.Error("the events ended cleanly")
	}
	if _, _, err := socket.ReadMessage(); err == nil {
		t.Error("the WebSocket is open")
	}
	in.want(in.visit(in.host(8000), "GET /", ""), http.StatusForbidden)
	in.ok(signed.WriteMessage(websocket.TextMessage, []byte("still here")))
	_, _, err := signed.ReadMessage()
	in.ok(err)

	in.patch(`{"network":{"allowPublicTraffic":true}}`)
	in.awaitServers()
}

func TestAForkGuardsItsPortsAsItsSourceDid(t *testing.T) {
	t.Parallel()
	source := newInbound(t, daemon, v1.SandboxSpec{Network: v1.SandboxNetwork{
		AllowPublicTraffic: new(false), MaskRequestHost: "localhost:${PORT}", HTTPSPorts: []int32{8443},
	}})
	var forks []struct {
		Sandbox struct{ SandboxID, TrafficAccessToken string }
	}
	source.ok(json.Unmarshal([]byte(source.api(http.StatusCreated, "POST /sandboxes/"+source.id+"/fork", "{}").body), &forks))
	in := inbound{T: t, daemon: daemon, id: forks[0].Sandbox.SandboxID, token: forks[0].Sandbox.TrafficAccessToken}
	defer in.api(http.StatusNoContent, "DELETE /sandboxes/"+in.id, "")
	in.want(in.visit(in.host(8000), "GET /", ""), http.StatusForbidden)
	in.want(in.visit(in.host(8000), "GET /", "", trafficTokenHeader, source.token), http.StatusForbidden)
	in.want(in.visit(strings.Replace(source.preview("port=8000"), source.id, in.id, 1), "GET /", ""), http.StatusForbidden)
	in.awaitServers()
	in.want(in.visit(in.host(8443), "GET /", "", trafficTokenHeader, in.token), http.StatusOK,
		`"tls":"true"`, `"host":"localhost:8443"`, `"x-forwarded-host":"`+in.host(8443))

	// Behind a mask the application needs no signature, and is shown none.
	signed := in.preview("port=8000")
	seen := in.want(in.visit(signed, "GET /", "", "Origin", "http://"+signed, "Referer", "http://"+signed+"/page"), http.StatusOK, `"origin":"http://`+in.host(8000))
	if signature := strings.Split(strings.Split(signed, ".")[0], "-")[3]; strings.Contains(seen.body, signature) || seen.Header.Get("Access-Control-Allow-Origin") != "http://"+signed {
		t.Errorf("the server saw %s, and the client %v", seen.body, seen.Header)
	}
	plain := "http://" + in.host(8000)
	lookalike, elsewhere := "http://8000-"+in.id+".other.test/", "http://other.test/?from="+plain
	for to, want := range map[string]string{plain + "/a": "http://" + signed + "/a", lookalike: lookalike, elsewhere: elsewhere} {
		if got := in.visit(signed, "GET /leave", "", "X-To", to).Header.Get("Location"); got != want {
			t.Errorf("a redirect to %s leads to %s", to, got)
		}
	}
}

func TestAPreviewURLHoldsForOnePortUntilItExpires(t *testing.T) {
	t.Parallel()
	in := newInbound(t, daemon, v1.SandboxSpec{Network: privatePorts})
	printed := strings.TrimSpace(daemon.Coppice(t.Context(), "preview-url", in.object.Name, "8000").Must(t))
	signed := strings.TrimPrefix(printed, "http://")
	if out := daemon.Command(t.Context(), "curl", "-fsSi", printed).Must(t); !strings.Contains(out, `"host":"`+signed) || !strings.Contains(out, "Referrer-Policy: same-origin") {
		t.Errorf("curl got %s", out)
	}
	in.want(in.visit(strings.ToUpper(signed), "GET /", ""), http.StatusOK)
	in.chat(in.dialGRPC(in.address(), in.preview("port=9000"), nil))
	if label, _, _ := strings.Cut(in.preview("port=65535&ttl=604800"), "."); len(label) > 63 {
		t.Errorf("%s is too long for DNS", label)
	}

	for _, port := range []string{"49983", "8443"} {
		in.want(in.visit(signed, "GET /health", "", "E2b-Sandbox-Id", in.id, "E2b-Sandbox-Port", port), http.StatusOK, `"url":"/health"`, `"tls":"false"`)
	}
	label, domain, _ := strings.Cut(signed, ".")
	parts := strings.Split(label, "-")
	expires, err := strconv.Atoi(parts[2])
	in.ok(err)
	for _, changed := range []string{
		"8006" + label[4:], "49983" + label[4:], label[:len(label)-1], label + "a", strings.Join(parts[:3], "-"),
		strings.Replace(label, parts[2], strconv.Itoa(expires+1), 1), strings.Replace(label, parts[2], "+"+parts[2], 1),
	} {
		in.want(in.visit(changed+"."+domain, "GET /health", "", trafficTokenHeader, in.token), http.StatusForbidden, "signature is wrong")
	}
	for query, cause := range map[string]string{
		"": "port is required", "port=0": "port must be", "port=http": "port must be", "port=49983": "the agent's",
		"port=80&ttl=0": "ttl must be", "port=80&ttl=604801": "ttl must be", "port=80&expires=5": "expires",
	} {
		in.want(in.api(http.StatusBadRequest, "GET /sandboxes/"+in.id+"/preview-url?"+query, ""), http.StatusBadRequest, cause)
	}

	brief := in.preview("port=8000&ttl=3")
	events, socket := in.open(brief, "GET /events", nil), in.dialWebSocket(brief)
	in.firstEvent(events)
	if _, err := io.ReadAll(events.Body); err == nil {
		t.Error("the events ended cleanly")
	}
	if _, _, err := socket.ReadMessage(); err == nil {
		t.Error("the WebSocket is open")
	}
	in.want(in.visit(brief, "GET /", ""), http.StatusForbidden, "expired")
}
