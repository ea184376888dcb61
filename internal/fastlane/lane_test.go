package fastlane

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// describe answers with all that it was given, in the framing that the path names.
func describe(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	text := fmt.Sprintf("%s %s %s %v %q tls=%t", r.Method, r.Host, r.RequestURI, r.Header, body, r.TLS != nil)
	w.Header().Set("Content-Type", "text/plain")
	switch r.URL.Path {
	case "/204", "/304":
		code, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Del("Content-Type")
		w.WriteHeader(code)
	case "/chunked":
		_ = http.NewResponseController(w).Flush()
		_, _ = io.WriteString(w, text)
		w.Header().Set(http.TrailerPrefix+"X-Sum", "42")
	case "/short":
		w.Header().Set("Content-Length", "999999")
		_, _ = io.WriteString(w, text)
	default:
		w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		_, _ = io.WriteString(w, text)
	}
}

// serve returns a way to connect. With a counter, the server has a lane, and that counts the requests that it serves.
func serve(t *testing.T, handler http.HandlerFunc, secure bool, inLane *atomic.Int32, idle time.Duration) func() net.Conn {
	server := httptest.NewUnstartedServer(handler)
	server.Config.IdleTimeout = idle
	lane := New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, is := w.(*reply); is {
			inLane.Add(1)
		}
		handler(w, r)
	}), func(r *http.Request) bool { return r.Host != "other" })
	if inLane != nil {
		server.Config.Handler = lane
	}
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	go func() { _ = (&http.Server{Handler: lane, IdleTimeout: idle}).Serve(lane) }()
	t.Cleanup(func() { _ = lane.Close(); server.Close() })
	return func() net.Conn {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		if secure {
			return tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
		}
		return conn
	}
}

const plainRequest = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

// transcript sends the requests in pieces of random sizes, and returns what a client makes of the replies.
func transcript(conn net.Conn, requests []string, random *rand.Rand) string {
	go func() {
		for rest := strings.Join(requests, ""); rest != ""; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(15)))
			_, _ = io.WriteString(conn, rest[:n])
			rest = rest[n:]
		}
	}()
	var all strings.Builder
	replies := bufio.NewReader(conn)
	for _, request := range requests {
		method, _, _ := strings.Cut(request, " ")
		reply, err := http.ReadResponse(replies, &http.Request{Method: method})
		if err != nil {
			return all.String() + "no reply"
		}
		body, err := io.ReadAll(reply.Body)
		hasDate := reply.Header["Date"] != nil
		reply.Header.Del("Date")
		fmt.Fprintln(&all, reply.Status, reply.Header, hasDate, string(body), reply.Trailer, err == nil)
	}
	return all.String()
}

func TestClientsCannotTellTheLaneFromTheServer(t *testing.T) {
	good := []string{
		plainRequest, plainRequest, "GET /chunked HTTP/1.1\r\nHost: a\r\nX-A: 1\r\nx-a: 2\r\n\r\n", "GET /204 HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET /304 HTTP/1.1\r\nHost: a\r\n\r\n", "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", "HEAD /chunked HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: other\r\n\r\n", "GET http://b/c HTTP/1.1\r\nHost: a\r\n\r\n", "GET / HTTP/1.1\nHost: a\n\n",
		"GET / HTTP/1.1\r\nHost: a\r\nX-Long: " + strings.Repeat("a", 5000) + "\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a\r\nX-Longer: " + strings.Repeat("a", 9000) + "\r\n\r\n",
		fmt.Sprintf("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(plainRequest), plainRequest),
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9000\r\n\r\n" + strings.Repeat("b", 9000),
		"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nc\r\n0\r\n\r\n",
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nc\r\n0\r\n\r\n",
	}
	last := []string{
		"GET /short HTTP/1.1\r\nHost: a\r\n\r\n", "GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
		"GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", "GET / HTTP/1.1\r\nHost: a b\r\n\r\n", "nonsense\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a\r\nContent-Length : 1\r\n\r\n", "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
	}
	for _, secure := range []bool{false, true} {
		var inLane atomic.Int32
		without, with := serve(t, describe, secure, nil, 0), serve(t, describe, secure, &inLane, 0)
		for seed := range uint64(45) {
			random := rand.New(rand.NewPCG(seed, 0))
			var requests []string
			for range 16 {
				requests = append(requests, good[random.IntN(len(good))])
			}
			requests = append(requests, plainRequest, last[int(seed)%len(last)])
			want, got := transcript(without(), requests, rand.New(rand.NewPCG(seed, 1))), transcript(with(), requests, random)
			if got != want {
				t.Fatalf("seed %d: got\n%s\nwant\n%s", seed, got, want)
			}
		}
		if inLane.Load() == 0 {
			t.Error("the lane served nothing")
		}
	}
}

func TestASlowRequestEndsWithItsClientAndOtherwiseKeepsItsConnection(t *testing.T) {
	ended := make(chan struct{})
	conn := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/forever" {
			<-r.Context().Done()
			close(ended)
		}
		time.Sleep(2 * lookAfter)
		describe(w, r)
	}, true, new(atomic.Int32), 0)()
	for range 2 {
		if got := transcript(conn, []string{plainRequest}, rand.New(rand.NewPCG(0, 0))); !strings.HasPrefix(got, "200") {
			t.Fatal(got)
		}
	}
	_, _ = io.WriteString(conn, "GET /forever HTTP/1.1\r\nHost: a\r\n\r\n")
	_ = conn.Close()
	<-ended
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	conn := serve(t, describe, false, new(atomic.Int32), time.Millisecond)()
	_, _ = io.WriteString(conn, plainRequest)
	if all, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(all), "HTTP/1.1 200 OK") {
		t.Errorf("got %q, %v", all, err)
	}
}
