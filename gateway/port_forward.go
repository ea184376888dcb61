package gateway

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/gorilla/websocket"

	"coppice.dev/coppice/internal/portforward"
)

// forwardPort joins a WebSocket to one TCP connection in the sandbox.
func (g *Gateway) forwardPort(c *gin.Context, s *sandbox) *apiError {
	port, q := portQuery(c)
	if q.refusal != nil {
		return q.refusal
	}
	if !websocket.IsWebSocketUpgrade(c.Request) {
		return badRequest("this route takes a WebSocket: use `coppice port-forward`, and have any proxy pass Upgrade")
	}
	x := &exchange{gateway: g, r: c.Request, to: destination{id: s.id, port: port}, sandbox: s, life: s.link.life}
	leave, refusal := x.enter()
	if refusal != nil {
		return refusal
	}
	defer leave()
	conn, err := s.link.dialTunnel(x.dialContext(), port)
	if err != nil {
		return x.explain(err)
	}
	x.answered()
	upgrader := websocket.Upgrader{
		WriteBufferSize: portforward.BufferBytes,
		// No browser can send the API key with an upgrade.
		CheckOrigin: func(*http.Request) bool { return true },
		Error:       func(_ http.ResponseWriter, _ *http.Request, code int, err error) { refusal = refuse(code, "%v", err) },
	}
	c.Status(http.StatusSwitchingProtocols) // for the metrics
	socket, err := upgrader.Upgrade(c.Writer, c.Request, nil)
	if err != nil {
		_ = conn.Close()
		return refusal
	}
	_ = portforward.Join(x.life, socket, conn)
	return nil
}
