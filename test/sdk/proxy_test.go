package sdk_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/agentapi"
)

func TestEveryAgentRouteButHealthNeedsTheAccessToken(t *testing.T) {
	s, other := newSandbox(t, v1.SandboxSpec{}), newSandbox(t, v1.SandboxSpec{})
	for _, route := range []string{
		"POST /process.Process/Start", "POST /process.Process/List", "POST /filesystem.Filesystem/Stat",
		"GET /files?path=/etc/passwd", "POST /files?path=a", "GET /envs", "GET /metrics",
	} {
		for _, token := range []string{"", other.token, daemon.APIKey} {
			send(t, http.StatusUnauthorized, route, "", s.envd(headers{"X-Access-Token": token, "X-API-Key": daemon.APIKey}))
		}
	}
	send(t, http.StatusUnauthorized, "GET /files?path=/etc/passwd", "", nil)
	send(t, http.StatusNoContent, "GET /health", "", headers{"E2b-Sandbox-Id": s.id})
	wantMention(t, send(t, http.StatusOK, "GET /envs", "", s.envd()).body, s.id)
	wantFields(t, decode[fields](t, send(t, http.StatusOK, "GET /metrics", "", s.envd())), "ts cpu_count mem_used disk_total")
}

func TestTheHostsOwnRoutesOnTheAgentAreOutOfReach(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	for _, route := range []string{
		"PUT " + agentapi.ConfigPath, "GET " + agentapi.LogsPath, "GET " + agentapi.DialPath + "?port=80", "GET /files/.." + agentapi.LogsPath,
	} {
		wantMention(t, send(t, http.StatusNotFound, route, "{}", s.envd()).body, "a sandbox has no route")
	}
}

func TestClosedPortIsNamed(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	for _, with := range []headers{s.envd(headers{"E2b-Sandbox-Port": "8123"}), {"Host": "8123-" + s.id + ".sandboxes.test"}} {
		refusal := send(t, http.StatusBadGateway, "GET /", "", with)
		wantMention(t, refusal.body, "port is not open", `"port":8123`, s.id)
		wantMention(t, refusal.Header.Get("Should-Retry"), "false")
	}
	send(t, http.StatusBadRequest, "GET /", "", s.envd(headers{"E2b-Sandbox-Port": "65536"}))
}

// serveEcho answers on the sandbox's port 8000 with a cookie and the request's head.
func serveEcho(t *testing.T, s sandbox) {
	daemon.MustShell(t, s.object, `node -e 'require("http").createServer((request, reply) =>
		reply.setHeader("Set-Cookie", "own=1").end(request.url + " " + request.rawHeaders)).listen(8000, "127.0.0.1")' &>/dev/null &`)
	awaitShell(t, s, "curl -s 127.0.0.1:8000")
}

func TestAPortsOwnHostNameKeepsItsCookiesAndScripts(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	serveEcho(t, s)
	own := send(t, http.StatusOK, "GET /files", "", headers{"Host": "8000-" + s.id + "." + daemon.Getenv("E2B_DOMAIN")})
	if own.Header.Get("Set-Cookie") != "own=1" || own.Header.Get("Content-Security-Policy") != "" {
		t.Errorf("got %v", own.Header)
	}
}

func TestAConnectionCarriesOneCallAfterAnother(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	const start = `{"process":{"cmd":"true"}}`
	for range 50 {
		if send(t, http.StatusOK, "POST /filesystem.Filesystem/Stat", `{"path":"/"}`, s.envd()).Close ||
			send(t, http.StatusOK, "POST /process.Process/Start", fmt.Sprintf("\x00\x00\x00\x00%c%s", len(start), start),
				s.envd(headers{"Content-Type": "application/connect+json"})).Close {
			t.Fatal("the gateway closed the connection")
		}
	}
}

func TestAnUploadThatWaitsForLeaveIsGivenIt(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	conn := dialGateway(t)
	// curl sends this before any large body.
	begin(t, conn, "POST /files?path=a", s.envd(headers{"Content-Type": "application/octet-stream", "Expect": "100-continue"}), 1, "")
	replies := bufio.NewReader(conn)
	for _, want := range []int{http.StatusContinue, http.StatusOK} {
		response, err := http.ReadResponse(replies, nil)
		must(t, err)
		if response.StatusCode != want {
			t.Fatalf("got %s, want %d", response.Status, want)
		}
		_, err = io.WriteString(conn, "x")
		must(t, err)
	}
}

func TestAPortGetsTheRequestWithoutCoppicesCredentials(t *testing.T) {
	// With no way out, to show that ports need no network.
	s := newSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{AllowInternetAccess: new(false)}})
	serveEcho(t, s)
	port := headers{"E2b-Sandbox-Port": "8000"}
	seen := send(t, http.StatusOK, "GET /a%2Fb?c=%zz;d", "", s.envd(port, headers{"X-API-Key": daemon.APIKey, "Authorization": "Bearer " + s.token})).body
	if !strings.HasPrefix(seen, "/a%2Fb?c=%zz;d ") || strings.Contains(seen, s.token) || strings.Contains(seen, daemon.APIKey) {
		t.Errorf("the server saw %s", seen)
	}
	seen = send(t, http.StatusOK, "GET /", "", s.envd(port, headers{"X-API-Key": "its-key", "Authorization": "Bearer its-token"})).body
	wantMention(t, seen, "its-key", "its-token")
}

func TestBrowsersMayCallFromAnyOrigin(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	for _, path := range []string{"/v2/sandboxes", "/process.Process/Start", "/files"} {
		preflight := send(t, http.StatusNoContent, "OPTIONS "+path, "", headers{"Access-Control-Request-Headers": "authorization"})
		wantMention(t, preflight.Header.Get("Access-Control-Allow-Headers"), "authorization")
	}
	download := send(t, http.StatusOK, "GET /files?path=/etc/passwd", "", s.envd())
	wantMention(t, download.Header.Get("Access-Control-Allow-Origin"), "*")
	wantMention(t, download.Header.Get("Content-Security-Policy"), "sandbox")
}

func TestABigFilePassesThroughWithoutBeingHeld(t *testing.T) {
	const size, allowedGrowth = 256 << 20, 64 << 20
	s := newSandbox(t, v1.SandboxSpec{})
	before, peak, err := daemon.WatchMemory(t.Context(), func() {
		sent, received := sha256.New(), sha256.New()
		content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
		must(t, open(t, "POST /files?path=big", content, s.envd(headers{"Content-Type": "application/octet-stream"})).Body.Close())
		download := open(t, "GET /files?path=big", nil, s.envd())
		n, err := io.Copy(received, download.Body)
		must(t, err)
		must(t, download.Body.Close())
		if n != size || !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
			t.Errorf("%d bytes came back, and they differ", n)
		}
	})
	must(t, err)
	if peak-before > allowedGrowth {
		t.Errorf("the daemon grew by %d KiB", (peak-before)>>10)
	}
}

func TestTokensAndIdempotencyKeysOutliveARestart(t *testing.T) {
	create := func() reply {
		return send(t, http.StatusCreated, "POST /v2/sandboxes", `{"templateID":"base"}`, headers{"X-API-Key": daemon.APIKey, "Idempotency-Key": "once"})
	}
	first := create()
	created := decode[struct{ SandboxID, EnvdAccessToken string }](t, first)
	s := sandbox{id: created.SandboxID, token: created.EnvdAccessToken}
	send(t, http.StatusOK, "POST /files?path="+scratchFile, "kept", s.envd(headers{"Content-Type": "application/octet-stream"}))
	must(t, daemon.Restart(t.Context()))
	wantMention(t, send(t, http.StatusOK, "GET /files?path="+scratchFile, "", s.envd()).body, "kept")
	if again := create(); again.body != first.body {
		t.Errorf("the first reply was %s and the second %s", first.body, again.body)
	}
	call(t, http.StatusNoContent, "DELETE /sandboxes/"+s.id, "")
}
