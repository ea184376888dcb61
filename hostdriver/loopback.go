package hostdriver

import "net"

// LoopbackDialer is an Instance whose loopback the host can reach without the agent, which saves a hop each way.
type LoopbackDialer interface {
	// DialLoopback connects to a TCP port at 127.0.0.1 or ::1 inside. It fails unless that succeeds at once.
	DialLoopback(port int) (net.Conn, error)
}
