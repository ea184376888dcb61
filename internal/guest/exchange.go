package guest

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"
)

const defaultKeepalive = 90 * time.Second

// An exchange gives an RPC's handler what Connect hides: a say in how the reply
// is written, and a context that ends with the connection but not with the timeout.
type exchange struct {
	http.ResponseWriter
	connected context.Context
	replied   bool
}

type exchangeKey struct{}

func withExchange(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
	e := &exchange{ResponseWriter: w, connected: r.Context()}
	return e, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e))
}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// Flush is what Connect calls after every message. Doing nothing here lets a
// command's last output, its end and the end of the stream share one write.
func (e *exchange) Flush() {}

// sendNow must be called before a streaming handler waits.
func (e *exchange) sendNow() error { return http.NewResponseController(e.ResponseWriter).Flush() }

// replyInstead sends a unary JSON reply piece by piece, and drops the one that Connect then writes.
func (e *exchange) replyInstead(write func(io.Writer) error) {
	e.Header().Set("Content-Type", "application/json")
	if err := write(e.ResponseWriter); err != nil {
		panic(http.ErrAbortHandler) // It is too late for a status.
	}
	e.replied = true
}

func (e *exchange) Write(data []byte) (int, error) {
	if e.replied {
		return len(data), nil
	}
	return e.ResponseWriter.Write(data)
}

// keepaliveOf returns how much silence a stream's client accepts.
func keepaliveOf(header http.Header) (time.Duration, error) {
	value := header.Get("Keepalive-Ping-Interval")
	if value == "" {
		return defaultKeepalive, nil
	}
	seconds, err := strconv.ParseUint(value, 10, 31)
	if err != nil || seconds == 0 {
		return 0, invalid("Keepalive-Ping-Interval is %.40q, not a positive whole number of seconds", value)
	}
	return time.Duration(seconds) * time.Second, nil
}

// abandonRequest lets the reply leave now. Otherwise the server would first
// wait for the rest of a request that its client may keep open for hours.
func (e *exchange) abandonRequest() {
	e.Header().Set("Connection", "close")
	_ = http.NewResponseController(e.ResponseWriter).SetReadDeadline(longAgo)
}
