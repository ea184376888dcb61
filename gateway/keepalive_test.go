package gateway

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestKeepalivesGoOnlyBetweenFrames(t *testing.T) {
	const first, end = "\x00\x00\x00\x00\x03abc", "\x02\x00\x00\x00\x02{}"
	request := httptest.NewRequest(http.MethodPost, "/filesystem.Filesystem/WatchDir", nil)
	request.Header.Set("Content-Type", "application/connect+json")
	client := httptest.NewRecorder()
	stream := newStandIn(client, request, func() bool { return true })
	defer stream.stop()
	for _, b := range []byte(first + end) {
		_, _ = stream.Write([]byte{b})
		stream.ping()
	}
	if got, want := client.Body.String(), first+"\x00\x00\x00\x00\x10"+`{"keepalive":{}}`+end; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
