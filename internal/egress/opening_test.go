package egress

import (
	"bytes"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestWhateverAServerMayTakeForHTTPOrTLSIsNotOpaque(t *testing.T) {
	for text, want := range map[string]speech{
		"GET / HTTP/1.1\r\n": plainHTTP, "\r\n\r\nget\tx http/1.0\n": plainHTTP, "GET /old\r\n": plainHTTP, "PRI * HTTP/2.0\r\n": plainHTTP,
		"GET /" + strings.Repeat("a", maxRequestLine): plainHTTP, strings.Repeat("\n", maxRequestLine+1): plainHTTP,
		"SSH-2.0-OpenSSH_9.2 Debian\r\n": opaque, "*1\r\n$4\r\nPING\r\n": opaque, "\x16\x00\x00\x00\x01\x00": opaque, "ping": opaque, "": opaque,
		"\x16\x03\x01\x00\x04\x01\x00\x00\x00": garbled, "\x16\x00\x00\x00\x04\x01\x00\x00\x00": garbled, "\x16\x03\x01\x40": garbled,
	} {
		var o opening
		for reader := iotest.OneByteReader(strings.NewReader(text)); o.speech == undecided; {
			if err := o.read(reader); err != nil {
				t.Fatal(err)
			}
		}
		if o.speech != want {
			t.Errorf("%.40q is %d, and not %d", text, o.speech, want)
		}
	}
}

// helloCatcher keeps what a TLS client writes first.
type helloCatcher struct {
	recording
	written []byte
}

func (h *helloCatcher) Write(data []byte) (int, error) {
	h.written = slices.Clone(data)
	return 0, net.ErrClosed
}

func TestADamagedHelloNeverPassesAsAnotherProtocol(t *testing.T) {
	var hello helloCatcher
	_ = tls.Client(&hello, &tls.Config{ServerName: "A.example", CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	random := rand.New(rand.NewPCG(5, 5))
	for round := range 5000 {
		data := slices.Clone(hello.written)
		for range round % 4 {
			data[2+random.IntN(len(data)-2)] = byte(random.Uint32())
		}
		var o opening
		for reader := bytes.NewReader(data); o.speech == undecided; {
			if err := o.read(reader); err != nil {
				t.Fatal(err)
			}
		}
		if o.speech != secure && o.speech != garbled || round%4 == 0 && o.name != "a.example" {
			t.Fatalf("%x is %d, with the name %q", data, o.speech, o.name)
		}
	}
}
