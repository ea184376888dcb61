// Package fastlane borrows keep-alive connections from an http.Server for as long as their requests are small and
// plain. For each request that server starts a goroutine and moves timers, which wake other threads and cost a proxy
// much of its time. Anything else, a malformed request too, goes back to the server unread. It is not offered to other programs.
package fastlane

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// maxRequestBytes bounds a request's head and body together.
const maxRequestBytes = 8 << 10

// Lane is the server's handler, and a further listener that the server must serve.
type Lane struct {
	handler  http.Handler
	chooses  func(*http.Request) bool
	returned chan net.Conn
	closed   chan struct{}
	close    func()
}

// New serves every request with handler. For those that it chooses, handler must send no 1xx and
// set a Content-Type itself, and of a ResponseController it may use only Flush and SetWriteDeadline.
func New(handler http.Handler, chooses func(*http.Request) bool) *Lane {
	l := &Lane{handler: handler, chooses: chooses, returned: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	return l
}

func (l *Lane) takes(r *http.Request) bool {
	return r.Proto == "HTTP/1.1" && !r.Close && r.ContentLength >= 0 && r.ContentLength < maxRequestBytes &&
		strings.HasPrefix(r.RequestURI, "/") && r.Method != http.MethodConnect &&
		r.Header["Upgrade"] == nil && r.Header["Expect"] == nil && l.chooses(r)
}

// ServeHTTP returns only when the lane is done with the connection, if it takes the request.
func (l *Lane) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !l.takes(r) {
		l.handler.ServeHTTP(w, r)
		return
	}
	server, controller := r.Context().Value(http.ServerContextKey).(*http.Server), http.NewResponseController(w)
	body := make([]byte, r.ContentLength)
	if len(body) > 0 {
		_ = controller.SetReadDeadline(deadline(server.ReadHeaderTimeout))
		if _, err := io.ReadFull(r.Body, body); err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	conn, buffered, err := controller.Hijack()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	unread, _ := buffered.Peek(buffered.Reader.Buffered())
	unread = bytes.Clone(unread)
	if again, ok := conn.(interface{ unwrap() (net.Conn, []byte) }); ok {
		var rest []byte
		conn, rest = again.unwrap()
		unread = append(unread, rest...)
	}
	newSession(l, &replay{conn, unread}, server.IdleTimeout).run(r, body)
}

func deadline(wait time.Duration) time.Time {
	if wait == 0 {
		return time.Time{}
	}
	return time.Now().Add(wait)
}

// giveBack is false once the server has stopped.
func (l *Lane) giveBack(conn net.Conn) bool {
	select {
	case l.returned <- conn:
		return true
	case <-l.closed:
		return false
	}
}

// Accept returns the connections that the lane gives back.
func (l *Lane) Accept() (net.Conn, error) {
	select {
	case conn := <-l.returned:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close stops Accept. Like any hijacked connection, a borrowed one stays open.
func (l *Lane) Close() error {
	l.close()
	return nil
}

// Addr is a placeholder.
func (l *Lane) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: "fastlane"} }
