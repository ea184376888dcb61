package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"coppice.dev/coppice/internal/netpolicy"
)

// speech is what a client's first bytes turn out to be.
type speech uint8

const (
	undecided speech = iota
	opaque
	plainHTTP
	secure
	// garbled starts as TLS, and a server may read a name in it that we cannot.
	garbled
)

const (
	maxOpening     = 64 << 10
	maxMethod      = 32
	maxRequestLine = 8 << 10

	recordHeader    = 5
	handshakeHeader = 4
	alertRecord     = 21
	handshakeRecord = 22
	tlsMajor        = 3
	clientHello     = 1
)

// opening gathers a client's first bytes until it is clear what they are.
type opening struct {
	speech speech
	// name is the TLS name, if there is one.
	name string
	data []byte
	// hello is the content of the records in data[:scanned].
	hello   []byte
	scanned int
}

// read reads once. The end of the stream is no error, and decides.
func (o *opening) read(from io.Reader) error {
	o.data = slices.Grow(o.data, 2048)
	count, err := from.Read(o.data[len(o.data):cap(o.data)])
	o.data = o.data[:len(o.data)+count]
	ended := errors.Is(err, io.EOF)
	if o.mayBeTLS() {
		o.speech = o.scanRecords()
	} else {
		o.speech = scanLine(o.data, ended)
	}
	if o.speech == undecided && (ended || len(o.data) > maxOpening) {
		o.speech = garbled
	}
	if ended {
		return nil
	}
	return err
}

// mayBeTLS allows for servers that skip an alert or ignore a record's version.
func (o *opening) mayBeTLS() bool {
	data := o.data
	if len(data) == 0 || data[0] != handshakeRecord && data[0] != alertRecord {
		return false
	}
	return len(data) <= recordHeader || data[1] == tlsMajor || data[recordHeader] == clientHello
}

func (o *opening) scanRecords() speech {
	for {
		rest := o.data[o.scanned:]
		if len(rest) < recordHeader {
			return undecided
		}
		end := recordHeader + int(rest[3])<<8 + int(rest[4])
		if len(rest) < max(end, recordHeader+1) {
			return undecided
		}
		if rest[0] != handshakeRecord {
			return garbled
		}
		o.hello, o.scanned = append(o.hello, rest[recordHeader:end]...), o.scanned+end
		if h := o.hello; len(h) >= handshakeHeader && len(h) >= handshakeHeader+int(h[1])<<16+int(h[2])<<8+int(h[3]) {
			o.hello = nil
			return o.parseHello()
		}
	}
}

// parseHello has crypto/tls read the hello, and stops it there.
func (o *opening) parseHello() speech {
	result := garbled
	_ = tls.Server(recording{reader: bytes.NewReader(o.data)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if name, ok := parseHost(hello.ServerName); ok {
			o.name, result = name, secure
		}
		return nil, io.EOF
	}}).Handshake()
	return result
}

// recording is as much of a connection as the start of a handshake uses.
type recording struct {
	net.Conn
	reader io.Reader
}

func (r recording) Read(data []byte) (int, error) { return r.reader.Read(data) }
func (recording) Write(data []byte) (int, error)  { return len(data), nil }

// parseHost returns no name for an address. It refuses what a server might take for another name than we do.
func parseHost(host string) (name string, ok bool) {
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return "", true
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII }) {
		return "", false
	}
	name, err := netpolicy.ParseName(host)
	return name, err == nil
}

// scanLine takes for HTTP whatever a lenient server would, since anything else passes unread.
func scanLine(data []byte, ended bool) speech {
	line, _, whole := bytes.Cut(bytes.TrimLeftFunc(data, isBlank), []byte("\n"))
	method, target, spaced := line, []byte(nil), false
	if at := bytes.IndexFunc(line, isBlank); at >= 0 {
		method, target, spaced = line[:at], bytes.TrimLeftFunc(line[at:], isBlank), true
	}
	switch {
	case len(method) > maxMethod, bytes.ContainsFunc(method, func(r rune) bool { return !httpguts.IsTokenRune(r) }):
		return opaque
	case !whole && !ended && len(data) <= maxRequestLine:
		return undecided
	case !whole && !ended && (spaced || len(line) == 0):
		return plainHTTP
	case bytes.Contains(bytes.ToUpper(target), []byte("HTTP/")), string(method) == "GET" && bytes.HasPrefix(target, []byte("/")):
		return plainHTTP
	}
	return opaque
}

func isBlank(r rune) bool { return unicode.IsSpace(r) }
