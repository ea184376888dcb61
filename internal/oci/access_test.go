package oci

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
)

// This asks the rule alone, and dials nothing.
func TestEvenTheOperatorIsKeptFromMetadataAddresses(t *testing.T) {
	for text, open := range map[string]bool{
		"169.254.0.1": false, "::ffff:169.254.0.1": false, "fe80::1": false, "fd00:ec2::254": false, "100.100.100.200": false,
		"0.0.0.0": false, "224.0.0.1": false, "127.0.0.1": true, "10.0.0.1": true, "192.0.2.1": true,
	} {
		if err := (Access{}).check(netip.MustParseAddr(text)); (err == nil) != open {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestPlainHTTPNeedsLoopbackOrToBeAskedFor(t *testing.T) {
	for reference, want := range map[string]bool{
		"10.0.0.1:5000/app": false, "localhost.test/app": false, "localhost": false,
		"http://10.0.0.1:5000/app": true, "localhost:5000/app": true, "[::1]:5000/app": true,
	} {
		if _, plain, err := parseReference(reference); err != nil || plain != want {
			t.Errorf("%s: got %v, %v", reference, plain, err)
		}
	}
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	client := http.Client{Transport: registryTransport{next: server.Client().Transport}}
	if _, err := client.Get(server.URL); !errors.Is(err, errPlainHTTP) {
		t.Errorf("got %v", err)
	}
}
