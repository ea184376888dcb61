package fastlane

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// lookAfter is how long a request may run before its client is watched, and a connection rest before its idle time counts.
const lookAfter = 100 * time.Millisecond

// session is the lane's time with one connection.
type session struct {
	lane     *Lane
	conn     *replay
	reader   *bufio.Reader
	reply    reply
	idleLife time.Duration
	// head and parser read a request that is still in reader, in case it must go back.
	head   bytes.Reader
	parser *bufio.Reader
	// hangUp ends the context of the connection's requests.
	hangUp context.CancelFunc

	mu      sync.Mutex
	serving bool
	// due is set while a look is to come. Until then, requests come and go without a timer of their own.
	due bool
	// watched is closed when the read that watches for a hang-up has returned.
	watched chan struct{}
}

func newSession(lane *Lane, conn *replay, idleLife time.Duration) *session {
	s := &session{lane: lane, conn: conn, reader: bufio.NewReaderSize(conn, maxRequestBytes), idleLife: idleLife}
	s.parser = bufio.NewReader(&s.head)
	s.reply.conn, s.reply.out, s.reply.header = conn, bufio.NewWriter(conn), http.Header{}
	return s
}

func (s *session) run(first *http.Request, body []byte) {
	var ctx context.Context
	ctx, s.hangUp = context.WithCancel(first.Context())
	defer s.hangUp()
	givenBack := false
	defer func() {
		if !givenBack {
			_ = s.conn.Close()
		}
	}()
	for r := first; r != nil; r, body = s.next() {
		r = r.WithContext(ctx)
		r.RemoteAddr, r.TLS, r.Body = first.RemoteAddr, first.TLS, http.NoBody
		if len(body) > 0 {
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		s.note(true)
		s.reply.begin(r)
		s.lane.handler.ServeHTTP(&s.reply, r)
		reusable := s.reply.finish()
		if s.note(false); !reusable || ctx.Err() != nil {
			return
		}
		if _, err := s.reader.Peek(1); err != nil {
			return
		}
	}

	s.mu.Lock()
	s.due = false
	_ = s.conn.SetReadDeadline(time.Time{})
	s.mu.Unlock()
	unread, _ := s.reader.Peek(s.reader.Buffered())
	s.conn.unread = slices.Concat(unread, s.conn.unread)
	givenBack = s.lane.giveBack(s.conn.forServer())
}

// next reads a request only if all of it has arrived, and the lane takes it.
func (s *session) next() (*http.Request, []byte) {
	arrived, _ := s.reader.Peek(s.reader.Buffered())
	s.head.Reset(arrived)
	s.parser.Reset(&s.head)
	r, err := http.ReadRequest(s.parser)
	if err != nil || !isWellFormed(r) || !s.lane.takes(r) {
		return nil, nil
	}
	start := len(arrived) - s.head.Len() - s.parser.Buffered()
	end := start + int(r.ContentLength)
	// The parser also takes the end of its input for the end of a line.
	if end > len(arrived) || !bytes.HasSuffix(arrived[:start], []byte("\r\n\r\n")) {
		return nil, nil
	}
	body := bytes.Clone(arrived[start:end])
	_, _ = s.reader.Discard(end)
	return r, body
}

// isWellFormed makes the checks that the server adds to the parser's.
func isWellFormed(r *http.Request) bool {
	for name, values := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }) {
			return false
		}
	}
	return r.Host != "" && httpguts.ValidHostHeader(r.Host)
}

// note marks the start or the end of a request, and undoes what look has done since the last.
func (s *session) note(serving bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.serving = serving; s.due {
		return
	}
	if s.watched != nil {
		_ = s.conn.SetReadDeadline(time.Unix(1, 0))
		<-s.watched
		s.watched = nil
	}
	_ = s.conn.SetReadDeadline(time.Time{})
	s.due = true
	time.AfterFunc(lookAfter, s.look)
}

// look starts the watch over a slow request, or the idle time of a resting connection.
func (s *session) look() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.due:
	case !s.serving:
		_ = s.conn.SetReadDeadline(deadline(s.idleLife))
	default:
		s.watched = make(chan struct{})
		go s.watch(s.watched)
	}
	s.due = false
}

func (s *session) watch(done chan<- struct{}) {
	defer close(done)
	if _, err := s.reader.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		s.hangUp()
	}
}
