package gateway

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// directHost reaches a server without an agent between, as Linux does.
type directHost struct {
	scriptedAgent
	address string
	idle    chan struct{}
}

func (h directHost) Busy(string) func() { return func() { close(h.idle) } }

func (h directHost) DialLoopback(context.Context, string, int) (net.Conn, error) {
	return net.Dial("tcp", h.address)
}

func TestAnUpgradeEndsThoughItsServerIgnoresTheClientsEnd(t *testing.T) {
	deaf := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\nhello")
		<-t.Context().Done()
		_ = conn.Close()
	}))
	t.Cleanup(deaf.Close)
	r, host := newRig(t, nil), directHost{address: deaf.Listener.Addr().String(), idle: make(chan struct{})}
	r.sandbox.link.host, r.gateway.halfClosedWait = host, time.Millisecond

	response := r.get("/", headerSandboxPort, "80", "Connection", "Upgrade", "Upgrade", "tcp")
	if got, err := bufio.NewReader(response.Body).ReadString('o'); got != "hello" {
		t.Fatalf("got %q, %v", got, err)
	}
	_ = response.Body.Close()
	select {
	case <-host.idle:
	case <-time.After(time.Minute):
		t.Error("the sandbox still counts as busy")
	}
}
