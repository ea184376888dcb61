package gitfetch

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

const dialTimeout = 10 * time.Second

// line makes the connections of one exchange with a server, and bounds them together in time and bytes.
type line struct {
	// ctx ends the connections. Its cause says why.
	ctx      context.Context
	cut      context.CancelCauseFunc
	closed   func(netip.Addr) string
	limit    int64
	received atomic.Int64
}

func (l *line) dial(_ context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout, Control: l.check}).DialContext(l.ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%w: check spec.url, and that the server runs", err)
	}
	context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	return countedConn{conn, l}, nil
}

// check sees the address that a name led to.
func (l *line) check(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	if err := checkAddress(to.Addr()); err != nil || l.closed == nil {
		return err
	}
	if why := l.closed(to.Addr().Unmap()); why != "" {
		// As the cause, it is shown without the advice for a server that is down.
		l.cut(fmt.Errorf("the address %s %s", to.Addr(), why))
		return context.Cause(l.ctx)
	}
	return nil
}

type countedConn struct {
	net.Conn
	line *line
}

func (c countedConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if c.line.received.Add(int64(n)) > c.line.limit {
		c.line.cut(fmt.Errorf("the server sent more than the limit of %d MiB: keep the manifests in a smaller repository", c.line.limit>>20))
		return 0, context.Cause(c.line.ctx)
	}
	return n, err
}
