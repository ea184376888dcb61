package fastlane

import (
	"crypto/tls"
	"errors"
	"net"
)

// replay is a connection with bytes that one owner had read ahead, for the next to read first.
type replay struct {
	net.Conn
	unread []byte
}

func (r *replay) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *replay) CloseWrite() error {
	if half, ok := r.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// unwrap keeps a connection that changes hands often from growing a wrapper each time.
func (r *replay) unwrap() (net.Conn, []byte) { return r.Conn, r.unread }

// forServer lets the server see that the connection has TLS, if it has.
func (r *replay) forServer() net.Conn {
	if secure, ok := r.Conn.(*tls.Conn); ok {
		return secureReplay{r, secure}
	}
	return r
}

type secureReplay struct {
	*replay
	secure *tls.Conn
}

func (s secureReplay) ConnectionState() tls.ConnectionState { return s.secure.ConnectionState() }
