package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/hostapi"
)

const (
	// maxReplyHeaderBytes bounds all that a sandbox may send ahead of a body.
	maxReplyHeaderBytes = 64 << 10
	// An idle connection costs memory on both sides and a new one is cheap.
	maxIdleConnections = 4
	idleConnectionLife = 15 * time.Second
	// replyWait runs from the end of a request to the start of its reply.
	replyWait = 10 * time.Minute
	// portDialWait bounds the agent's answer to a dial.
	portDialWait = 10 * time.Second
)

var errPortClosed = errors.New("nothing listens on the port")

// link is the gateway's way into one sandbox, from its start to its death.
type link struct {
	host hostapi.Host
	uid  string
	// life ends when the sandbox dies, and every exchange with it.
	life context.Context
	end  context.CancelFunc
	// transport takes URLs whose port is the sandbox's.
	transport *http.Transport
	// writes lines up the gateway's writes to the object, which would otherwise conflict with each other.
	writes sync.Mutex
}

func newLink(host hostapi.Host, uid types.UID) *link {
	l := &link{host: host, uid: string(uid)}
	l.life, l.end = context.WithCancel(context.Background())
	l.transport = &http.Transport{
		DialContext:            l.dial,
		DisableCompression:     true,
		MaxIdleConns:           maxIdleConnections,
		MaxIdleConnsPerHost:    maxIdleConnections,
		IdleConnTimeout:        idleConnectionLife,
		ResponseHeaderTimeout:  replyWait,
		MaxResponseHeaderBytes: maxReplyHeaderBytes,
	}
	return l
}

func (l *link) sever() {
	l.end()
	// Closing may block, and the caller holds the directory's lock.
	go l.transport.CloseIdleConnections()
}

func addressOf(port int) string {
	return "sandbox:" + strconv.Itoa(port)
}

var envdAddress = addressOf(envdPort)

// dial ignores the transport's context, which no request can cancel.
func (l *link) dial(_ context.Context, _, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(l.life, hostWait)
	defer cancel()
	conn, err := l.host.DialAgent(ctx, l.uid)
	if err != nil {
		return nil, err
	}
	if address == envdAddress {
		return replyFirst{conn}, nil
	}
	_, port, _ := net.SplitHostPort(address)
	tunnel, err := openTunnel(ctx, conn, port)
	if err != nil {
		_ = conn.Close()
	}
	return tunnel, err
}

// replyFirst lets the reading side report a closed connection. An agent that refuses a streamed request
// replies and closes, and the transport would report a write that then fails in place of that reply.
type replyFirst struct{ net.Conn }

func (c replyFirst) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(data), nil
	}
	return n, err
}

// openTunnel turns a connection to the agent into one to a port of its sandbox.
func openTunnel(ctx context.Context, conn net.Conn, port string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, portDialWait)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if _, err := fmt.Fprintf(conn, "GET %s?port=%s HTTP/1.1\r\nHost: sandbox\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n", agentapi.DialPath, port); err != nil {
		return nil, err
	}
	head := bufio.NewReader(io.LimitReader(conn, maxReplyHeaderBytes))
	answer, err := http.ReadResponse(head, nil)
	switch {
	case err != nil:
		return nil, err
	case answer.StatusCode == http.StatusBadGateway:
		return nil, errPortClosed
	case answer.StatusCode != http.StatusSwitchingProtocols:
		return nil, fmt.Errorf("the agent answered the dial with status %d", answer.StatusCode)
	case head.Buffered() > 0:
		return nil, errors.New("the port does not speak HTTP")
	}
	return conn, nil
}
