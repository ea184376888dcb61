package fastlane

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// reply is the lane's http.ResponseWriter. Errors of writing stay in out, until a flush reports them.
type reply struct {
	conn   net.Conn
	out    *bufio.Writer
	header http.Header
	// closing is set if the connection must end with this reply.
	closing atomic.Bool

	isHead, begun, bodiless, chunked bool
	// left is what remains of a stated length.
	left uint64
}

func (r *reply) begin(request *http.Request) {
	clear(r.header)
	r.isHead, r.begun = request.Method == http.MethodHead, false
}

func (r *reply) Header() http.Header { return r.header }

func (r *reply) WriteHeader(code int) {
	if r.begun {
		return
	}
	r.begun, r.bodiless, r.chunked = true, r.isHead || code == http.StatusNoContent || code == http.StatusNotModified, false
	delete(r.header, "Transfer-Encoding")
	lengths := r.header["Content-Length"]
	var err error
	if r.left, err = strconv.ParseUint(strings.Join(lengths, ","), 10, 63); err != nil || code == http.StatusNoContent {
		delete(r.header, "Content-Length")
		r.chunked = !r.bodiless
	}
	if httpguts.HeaderValuesContainsToken(r.header["Connection"], "close") {
		r.closing.Store(true)
	}
	r.put("HTTP/1.1 ", strconv.Itoa(code), " ", http.StatusText(code), "\r\n")
	_ = r.header.Write(r.out)
	if r.header["Date"] == nil {
		r.put("Date: ", time.Now().UTC().Format(http.TimeFormat), "\r\n")
	}
	if r.chunked {
		r.put("Transfer-Encoding: chunked\r\n")
	}
	r.put("\r\n")
}

func (r *reply) put(pieces ...string) {
	for _, piece := range pieces {
		_, _ = r.out.WriteString(piece)
	}
}

func (r *reply) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	switch {
	case r.bodiless || len(p) == 0:
		return len(p), nil
	case r.chunked:
		r.put(strconv.FormatInt(int64(len(p)), 16), "\r\n")
		defer r.put("\r\n")
	case uint64(len(p)) > r.left:
		return 0, http.ErrContentLength
	default:
		r.left -= uint64(len(p))
	}
	return r.out.Write(p)
}

func (r *reply) FlushError() error {
	r.WriteHeader(http.StatusOK)
	return r.out.Flush()
}

// SetWriteDeadline may be called from any goroutine.
func (r *reply) SetWriteDeadline(deadline time.Time) error {
	r.closing.Store(true)
	return r.conn.SetWriteDeadline(deadline)
}

// finish reports whether the connection can carry another request.
func (r *reply) finish() bool {
	if r.WriteHeader(http.StatusOK); r.chunked {
		trailers := http.Header{}
		for name, values := range r.header {
			if name, is := strings.CutPrefix(name, http.TrailerPrefix); is && httpguts.ValidTrailerHeader(name) {
				trailers[name] = values
			}
		}
		r.put("0\r\n")
		_ = trailers.Write(r.out)
		r.put("\r\n")
	}
	return r.out.Flush() == nil && (r.bodiless || r.chunked || r.left == 0) && !r.closing.Load()
}
