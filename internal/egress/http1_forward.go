package egress

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"coppice.dev/coppice/internal/httppool"
)

var hopByHop = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

// forwardHTTP1 writes a request afresh, so that the server cannot frame it otherwise than we did.
// It fails only before any reply has been written.
func (e *Edge) forwardHTTP1(r *request, injected http.Header) error {
	s, target := r.session, *r.URL
	out := r.WithContext(r.client.ctx)
	out.URL, out.Header, out.Trailer, out.Close = &target, maps.Clone(r.Header), nil, false
	dropHopByHop(out.Header)
	if _, named := out.Header["User-Agent"]; !named {
		// Otherwise net/http names itself.
		out.Header["User-Agent"] = nil
	}
	upgrade := r.Header.Get("Upgrade")
	if s.body != nil || upgradesToHTTP(upgrade) || !httpguts.HeaderValuesContainsToken(r.Header["Connection"], "Upgrade") {
		upgrade = ""
	}
	switch {
	case upgrade != "":
		out.Header["Connection"], out.Header["Upgrade"] = []string{"Upgrade"}, []string{upgrade}
	case s.body == nil:
		s.release()
	default:
		out.Body = s.body
		if r.ProtoMinor > 0 && httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue") {
			delete(out.Header, "Expect")
			_, _ = io.WriteString(s.conn, "HTTP/1.1 100 Continue\r\n\r\n")
		}
	}
	r.rewrite(out, injected)
	reply, err := e.poolFor(r).RoundTrip(out)
	if err != nil {
		return safeCause(err)
	}
	defer func() { _ = reply.Body.Close() }()
	r.keepRedirectInside(reply)
	if reply.StatusCode != http.StatusSwitchingProtocols {
		s.last = s.last || r.ProtoMinor == 0
		s.writeReply(reply, r.ProtoMinor > 0)
		return nil
	}
	server, ok := reply.Body.(halfCloser)
	if granted := reply.Header.Get("Upgrade"); !ok || upgrade == "" || upgradesToHTTP(granted) {
		return errors.New("the server switched to a protocol that was not asked for")
	}
	s.switchProtocols(reply, server)
	return nil
}

func dropHopByHop(header http.Header) {
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); !strings.EqualFold(name, "keep-alive") {
				header.Del(name)
			}
		}
	}
	for _, name := range hopByHop {
		delete(header, name)
	}
}

// writeReply resets the connection if the reply breaks off, so that the client does not take it for whole.
func (s *session) writeReply(reply *http.Response, mayChunk bool) {
	header, chunked := reply.Header, mayChunk && reply.Body != http.NoBody && reply.ContentLength < 0
	dropHopByHop(header)
	// What is left of a request's body could be taken for another request.
	if s.last = s.last || s.body != nil && !s.body.ended.Load(); s.last {
		header["Connection"] = []string{"close"}
	}
	if chunked {
		header["Transfer-Encoding"], header["Trailer"] = []string{"chunked"}, slices.Collect(maps.Keys(reply.Trailer))
	} else if _, stated := header["Content-Length"]; !stated && (reply.ContentLength > 0 || reply.ContentLength == 0 && mayHaveBody(reply.StatusCode)) {
		header["Content-Length"] = []string{strconv.FormatInt(reply.ContentLength, 10)}
	}
	s.writeHead(reply)
	if err := s.writeBody(reply, chunked); err != nil || s.writer.Flush() != nil {
		s.last = true
		s.client.abort()
	}
}

func mayHaveBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

// writeHead leaves errors to the next Flush.
func (s *session) writeHead(reply *http.Response) {
	status := reply.Status
	if !strings.Contains(status, " ") {
		status = strconv.Itoa(reply.StatusCode) + " " + http.StatusText(reply.StatusCode)
	}
	_, _ = s.writer.WriteString("HTTP/1.1 " + status + "\r\n")
	_ = reply.Header.Write(s.writer)
	_, _ = s.writer.WriteString("\r\n")
}

// writeBody flushes before each read that may wait.
func (s *session) writeBody(reply *http.Response, chunked bool) error {
	var to io.Writer = s.writer
	if chunked {
		to = httputil.NewChunkedWriter(s.writer)
	}
	buffer := copyBuffers{}.Get()
	defer copyBuffers{}.Put(buffer)
	for arrived, ended := httppool.HasArrived(reply), false; !ended; {
		if !arrived {
			if err := s.writer.Flush(); err != nil {
				return err
			}
		}
		count, err := reply.Body.Read(buffer)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return err
		}
		if _, err := to.Write(buffer[:count]); err != nil {
			return err
		}
	}
	if chunked {
		_, _ = s.writer.WriteString("0\r\n")
		_ = reply.Trailer.Write(s.writer)
		_, _ = s.writer.WriteString("\r\n")
	}
	return nil
}

type halfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

func (s *session) switchProtocols(reply *http.Response, server halfCloser) {
	s.last = true
	s.writeHead(reply)
	_ = s.writer.Flush()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(server, s.reader); err == nil {
			_ = server.CloseWrite()
		}
		s.client.part()
	}()
	if _, err := io.Copy(s.conn, server); err != nil || closeWrite(s.conn) != nil {
		s.client.abort()
	}
	s.client.part()
	<-sent
}
