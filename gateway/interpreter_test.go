package gateway

import (
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/agentapi"
)

func TestTheInterpreterGetsNoCredentialAndCannotSpeakForTheGateway(t *testing.T) {
	seen := make(chan string, 1)
	r := newRig(t, func(request *http.Request, conn net.Conn) {
		if request.URL.Path == agentapi.InterpreterPath {
			saying("HTTP/1.1 204 OK\r\n\r\n")(request, conn)
			return
		}
		dump, _ := httputil.DumpRequest(request, false)
		seen <- string(dump)
		saying("HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n0\r\nSet-Cookie: a=b\r\n\r\n")(request, conn)
	})
	reply := r.get("/contexts?key="+testKey, headerSandboxPort, "49999", headerAPIKey, testKey)
	if body, err := io.ReadAll(reply.Body); err != nil || string(body) != "[]" {
		t.Fatalf("got %q, %v", body, err)
	}
	if reply.Header["Set-Cookie"] != nil || len(reply.Trailer) > 0 {
		t.Errorf("the client got %v and %v", reply.Header, reply.Trailer)
	}
	if request := <-seen; strings.Contains(request, testKey) || strings.Contains(request, r.sandbox.token) {
		t.Errorf("the agent got:\n%s", request)
	}
}
