package httppool

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"
)

const okReply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// peer is the server's end of a connection.
type peer struct {
	net.Conn
	reader *bufio.Reader
}

func (p peer) hear() bool {
	request, err := http.ReadRequest(p.reader)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
	}
	return err == nil
}

func (p peer) say(text string) { _, _ = io.WriteString(p, text) }

func (p peer) answerAll() {
	for p.hear() {
		p.say(okReply)
	}
}

// newPool has first serve the first connection. Later ones are answered properly.
func newPool(t *testing.T, first func(peer)) (*Pool, *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for serve := first; ; serve = peer.answerAll {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func(serve func(peer)) {
				serve(peer{conn, bufio.NewReader(conn)})
				_ = conn.Close()
			}(serve)
		}
	}()
	dials := new(atomic.Int32)
	pool := &Pool{MaxOpen: 2, MaxIdle: 1, IdleLife: time.Minute, ReplyWait: time.Minute, MaxHeadBytes: 4096,
		Dial: func(context.Context, *url.URL) (net.Conn, error) {
			dials.Add(1)
			return net.Dial("tcp", listener.Addr().String())
		}}
	t.Cleanup(func() { pool.Close(); _ = listener.Close() })
	return pool, dials
}

func begin(ctx context.Context, pool *Pool, method string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://server/", body)
	if err != nil {
		return nil, err
	}
	return pool.RoundTrip(request)
}

func wantOK(t *testing.T, pool *Pool, method string, body io.Reader) {
	t.Helper()
	reply, err := begin(t.Context(), pool, method, body)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	if text, err := io.ReadAll(reply.Body); string(text) != "ok" {
		t.Fatalf("got %q, %v", text, err)
	}
}

func TestOneConnectionCarriesOneExchangeAfterAnother(t *testing.T) {
	pool, dials := newPool(t, peer.answerAll)
	for range 10 {
		wantOK(t, pool, http.MethodGet, nil)
		wantOK(t, pool, http.MethodPost, strings.NewReader("small"))
	}
	if dials.Load() != 1 {
		t.Errorf("it dialled %d times", dials.Load())
	}
}

func TestBytesAfterAReplyAnswerNoOtherRequest(t *testing.T) {
	const planted = "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nplanted"
	for _, later := range []bool{false, true} {
		idle, spoken := make(chan struct{}), make(chan struct{})
		pool, _ := newPool(t, func(p peer) {
			if p.hear(); later {
				p.say(okReply)
				<-idle
				p.say(planted)
			} else {
				p.say(okReply + planted)
			}
			close(spoken)
			p.hear()
		})
		wantOK(t, pool, http.MethodGet, nil)
		close(idle)
		<-spoken
		wantOK(t, pool, http.MethodPost, strings.NewReader("small"))
	}
}

func TestOnlyAHarmlessRequestIsRepeated(t *testing.T) {
	hangUpOnTheSecond := func(p peer) { p.hear(); p.say(okReply); p.hear() }
	pool, _ := newPool(t, hangUpOnTheSecond)
	wantOK(t, pool, http.MethodGet, nil)
	wantOK(t, pool, http.MethodGet, nil)

	pool, dials := newPool(t, hangUpOnTheSecond)
	wantOK(t, pool, http.MethodGet, nil)
	if _, err := begin(t.Context(), pool, http.MethodPost, nil); err == nil || dials.Load() != 1 {
		t.Errorf("got %v after %d dials", err, dials.Load())
	}
}

func TestAReplyMayComeBeforeTheEndOfItsRequest(t *testing.T) {
	pool, dials := newPool(t, func(p peer) {
		_, _ = http.ReadRequest(p.reader)
		p.say(okReply)
		_, _ = io.Copy(io.Discard, p)
	})
	unfinished, rest := io.Pipe()
	defer func() { _ = rest.Close() }()
	wantOK(t, pool, http.MethodPost, unfinished)
	if wantOK(t, pool, http.MethodGet, nil); dials.Load() != 2 {
		t.Error("a connection with half a request on it was used again")
	}
}

func TestEveryWaitEndsAndGivesItsConnectionBack(t *testing.T) {
	silent := func(p peer) { _, _ = io.Copy(io.Discard, p) }
	broken := errors.New("the client left")
	for want, provoke := range map[error]func(*Pool) error{
		context.DeadlineExceeded: func(pool *Pool) error {
			pool.ReplyWait = time.Millisecond
			_, err := begin(t.Context(), pool, http.MethodGet, nil)
			pool.ReplyWait = time.Minute
			return err
		},
		context.Canceled: func(pool *Pool) error {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Millisecond, cancel)
			_, err := begin(ctx, pool, http.MethodGet, nil)
			return err
		},
		broken: func(pool *Pool) error {
			_, err := begin(t.Context(), pool, http.MethodPost, iotest.ErrReader(broken))
			return err
		},
	} {
		pool, _ := newPool(t, silent)
		pool.MaxOpen = 1
		if err := provoke(pool); err == nil || err.Error() != want.Error() {
			t.Errorf("got %v, want %v", err, want)
		}
		wantOK(t, pool, http.MethodGet, nil)
	}
}

func TestConnectionsAreBoundedInNumberAndIdleTime(t *testing.T) {
	closed := make(chan struct{})
	pool, _ := newPool(t, func(p peer) { p.answerAll(); close(closed) })
	pool.MaxOpen, pool.IdleLife = 1, time.Millisecond
	held, err := begin(t.Context(), pool, http.MethodGet, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := begin(t.Context(), pool, http.MethodGet, nil); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
	_, _ = io.Copy(io.Discard, held.Body)
	<-closed
}
