//go:build linux

package network

import (
	"os"
	"path/filepath"
	"strings"
)

const (
	forwarding4 = "/proc/sys/net/ipv4/ip_forward"
	conf6       = "/proc/sys/net/ipv6/conf/"
	forwarding6 = conf6 + "all/forwarding"
)

func ensureForwarding(ipv6 bool) (changed bool, err error) {
	if setting(forwarding4) != "1" {
		changed, err = true, set(forwarding4, "1")
	}
	if err != nil || !ipv6 || setting(forwarding6) == "1" {
		return changed, err
	}
	// A router ignores advertisements unless told otherwise, and would lose its default route.
	paths, err := filepath.Glob(conf6 + "*/accept_ra")
	if err != nil {
		return changed, err
	}
	for _, path := range paths {
		if setting(path) == "1" && path != conf6+"default/accept_ra" {
			// The interface may have gone meanwhile.
			_ = set(path, "2")
		}
	}
	return true, set(forwarding6, "1")
}

func setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func set(path, value string) error {
	return os.WriteFile(path, []byte(value), 0)
}
