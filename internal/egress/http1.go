package egress

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// watchDelay is how long a request may last before we listen for its client's end.
const watchDelay = time.Second

var errHeadTooLong = errors.New("the request's headers are over 64 KiB")

// session is a client's HTTP/1 connection. net/http parses its requests, but http.Server
// would start a goroutine and timers for each, which take as long as all the rest.
type session struct {
	client *client
	// conn is the client, or TLS over it.
	conn      net.Conn
	reader    *bufio.Reader
	writer    *bufio.Writer
	allowance int64
	// headTime is how long the rest of a head may take, while one is being read. headDue is set once it needs another read.
	headTime time.Duration
	headDue  time.Time

	// reading is held by whoever uses reader. released says that the session has let go of it.
	reading         sync.Mutex
	released, armed atomic.Bool

	// body is nil unless the present request has one.
	body *requestBody
	// last says that the connection ends with the present reply.
	last bool
}

// serveHTTP1 returns when the connection has ended.
func (e *Edge) serveHTTP1(c *client, conn net.Conn) {
	s := &session{client: c, conn: conn, writer: bufio.NewWriter(conn)}
	s.reader = bufio.NewReader(s)
	s.reading.Lock()
	for !s.last {
		if s.released.Swap(false) {
			s.reading.Lock()
		}
		read, err := s.readRequest(e.limits.head)
		if errors.Is(err, io.EOF) || c.ctx.Err() != nil {
			_ = conn.Close()
			return
		}
		if err == nil {
			err = e.handle(&request{Request: read, client: c, session: s})
		}
		if err != nil {
			status, text := e.failure(c, err)
			s.writeFailure(read, status, text)
		}
	}
	// Closing with bytes unread would reset the connection, and could destroy the reply.
	defer time.AfterFunc(lastWords, func() { _ = c.Close() }).Stop()
	if closeWrite(conn) == nil && (conn == net.Conn(c) || c.CloseWrite() == nil) {
		_, _ = io.Copy(io.Discard, c.Conn)
	}
	_ = c.Close()
}

// Read is for reader, and bounds a request's head.
func (s *session) Read(data []byte) (int, error) {
	if s.allowance <= 0 {
		return 0, errHeadTooLong
	}
	if s.headTime > 0 && s.headDue.IsZero() {
		s.headDue = time.Now().Add(s.headTime)
		_ = s.conn.SetReadDeadline(s.headDue)
	}
	count, err := s.conn.Read(data)
	s.allowance -= int64(count)
	return count, err
}

// readRequest returns io.EOF between requests, and otherwise a request that is fit to judge or a refusal.
func (s *session) readRequest(headTime time.Duration) (*http.Request, error) {
	s.allowance, s.body, s.last = maxHeaderBytes, nil, true
	for {
		first, err := s.reader.Peek(1)
		if err != nil {
			return nil, io.EOF
		}
		if first[0] != '\r' && first[0] != '\n' {
			break
		}
		_, _ = s.reader.Discard(1)
	}
	s.headTime, s.headDue = headTime, time.Time{}
	r, err := http.ReadRequest(s.reader)
	if s.headTime = 0; !s.headDue.IsZero() {
		_ = s.conn.SetReadDeadline(time.Time{})
	}
	switch {
	case err != nil && !s.headDue.IsZero() && !time.Now().Before(s.headDue):
		return nil, &refusal{Denial{Flow: s.client.flow(), Rule: "the request's headers did not come within " + headTime.String()}, http.StatusRequestTimeout}
	case err != nil && s.allowance <= 0:
		return nil, &refusal{Denial{Flow: s.client.flow(), Rule: errHeadTooLong.Error()}, http.StatusRequestHeaderFieldsTooLarge}
	case err != nil || !isWellFormed(r):
		return nil, &refusal{Denial{Flow: s.client.flow(), Rule: "the request is not valid HTTP/1"}, http.StatusBadRequest}
	}
	if s.allowance, s.last = math.MaxInt64, r.Close; r.Body != http.NoBody {
		s.body = &requestBody{content: r.Body, session: s}
	}
	return r, nil
}

// isWellFormed makes the checks that http.ReadRequest leaves to a server.
func isWellFormed(r *http.Request) bool {
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
	}
	return r.ProtoMajor == 1 && httpguts.ValidHostHeader(r.Host)
}

// release says that the request has been read whole. If its reply is slow, the client is watched meanwhile.
func (s *session) release() {
	s.released.Store(true)
	s.reading.Unlock()
	if !s.armed.Swap(true) {
		time.AfterFunc(watchDelay, s.watchClient)
	}
}

func (s *session) watchClient() {
	if s.armed.Store(false); s.reading.TryLock() {
		defer s.reading.Unlock()
		// What comes may be the start of the next request.
		s.allowance = maxHeaderBytes
		if _, err := s.reader.Peek(1); err != nil {
			s.client.part()
		}
	}
}

// requestBody may be read while the reply is written.
type requestBody struct {
	content io.Reader
	session *session
	ended   atomic.Bool
}

func (b *requestBody) Read(data []byte) (int, error) {
	if b.ended.Load() {
		return 0, io.EOF
	}
	count, err := b.content.Read(data)
	if errors.Is(err, io.EOF) {
		b.session.release()
		b.ended.Store(true)
	}
	return count, err
}

// Close does not read the rest, as net/http's would.
func (*requestBody) Close() error { return nil }

// writeFailure takes no request if there was none to be read.
func (s *session) writeFailure(r *http.Request, status int, text string) {
	reply := &http.Response{
		StatusCode: status, Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}},
		ContentLength: int64(len(text) + 1), Body: io.NopCloser(strings.NewReader(text + "\n")),
	}
	if r != nil && r.Method == http.MethodHead {
		reply.Body = http.NoBody
	}
	s.writeReply(reply, true)
}
