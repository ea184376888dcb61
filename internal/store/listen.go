package store

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

func listen(options Options) (net.Listener, error) {
	if options.Listen != "" {
		listener, err := net.Listen("tcp", options.Listen)
		if err != nil {
			return nil, fmt.Errorf("listen for the Kubernetes API: %w", err)
		}
		return listener, nil
	}
	// Keeping the port keeps copies of the kubeconfig working.
	record := filepath.Join(options.Dir, "port")
	if port, err := os.ReadFile(record); err == nil {
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strings.TrimSpace(string(port))); err == nil {
			return listener, nil
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for the Kubernetes API: %w", err)
	}
	if err := writeDurably(record, fmt.Appendln(nil, listener.Addr().(*net.TCPAddr).Port)); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

// dialAddress is how a client on this machine reaches the listener.
func dialAddress(listener net.Listener) string {
	address := listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(address.Port))
	}
	return address.String()
}

func certificateHosts(listener net.Listener, options Options) []string {
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	for _, address := range []string{dialAddress(listener), options.Listen} {
		if host, _, _ := net.SplitHostPort(address); host != "" {
			hosts = append(hosts, host)
		}
	}
	return append(hosts, options.PublicHosts...)
}
