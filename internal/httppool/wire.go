package httppool

import (
	"errors"
	"io"
	"net"
	"syscall"
)

var errLongHead = errors.New("the reply's headers are too long")

// wire bounds what is read from a connection, and notes how each direction has fared.
type wire struct {
	net.Conn
	allowance int64
	// heard is set by any byte of a reply, and refused by a failed write.
	heard, refused bool
}

func (w *wire) Read(p []byte) (int, error) {
	if w.allowance <= 0 {
		return 0, errLongHead
	}
	n, err := w.Conn.Read(p[:min(int64(len(p)), w.allowance)])
	w.allowance -= int64(n)
	w.heard = w.heard || n > 0
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	w.refused = w.refused || err != nil
	return n, err
}

// ReadFrom has a bufio.Writer pass on each piece of a body as it comes.
func (w *wire) ReadFrom(r io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{w}, r)
}

// isQuiet is false for an idle connection that its server has closed or written to.
// It looks beneath wrappers that have a NetConn method, as a *tls.Conn has.
func isQuiet(c net.Conn) bool {
	if wrapper, ok := c.(interface{ NetConn() net.Conn }); ok {
		return isQuiet(wrapper.NetConn())
	}
	socket, ok := c.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	err = raw.Control(func(fd uintptr) {
		var first [1]byte
		_, _, peeked = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	})
	return err == nil && errors.Is(peeked, syscall.EAGAIN)
}
