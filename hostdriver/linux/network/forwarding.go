//go:build linux

package network

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"coppice.dev/coppice/hostdriver"
)

const (
	forwarding4 = "/proc/sys/net/ipv4/ip_forward"
	conf6       = "/proc/sys/net/ipv6/conf/"
	forwarding6 = conf6 + "all/forwarding"

	// separatePath is shared by all installations, and like the settings it ends with a reboot.
	separatePath = "/var/run/coppice-forwarding.json"
)

// separate holds, for each forwarding setting that Coppice turned on, the host's interfaces
// at that time. Nothing passed between them then, and the rules see to it that nothing does now.
// Interfaces that come later, such as Docker's, are left to whoever made them.
type separate map[string][]string

func readSeparate() separate {
	found := separate{}
	text, _ := os.ReadFile(separatePath)
	_ = json.Unmarshal(text, &found)
	return found
}

// noteSeparate comes before the rules, which come before forwarding. It returns the settings that are off.
func noteSeparate(ipv6 bool) (off []string, err error) {
	if setting(forwarding4) != "1" {
		off = append(off, forwarding4)
	}
	if ipv6 && setting(forwarding6) != "1" {
		off = append(off, forwarding6)
	}
	if len(off) == 0 {
		return nil, nil
	}
	names, err := hostInterfaces()
	if err != nil {
		return nil, err
	}
	all := readSeparate()
	for _, path := range off {
		all[path] = names
	}
	text, _ := json.Marshal(all)
	return off, renameio.WriteFile(separatePath, text, 0o600)
}

// hostInterfaces names those that have a routable address and are no sandbox's.
func hostInterfaces() (names []string, err error) {
	all, err := net.Interfaces()
	for _, link := range all {
		if strings.HasPrefix(link.Name, hostdriver.LinkPrefix) {
			continue
		}
		addresses, _ := link.Addrs()
		if slices.ContainsFunc(addresses, func(address net.Addr) bool { return address.(*net.IPNet).IP.IsGlobalUnicast() }) {
			names = append(names, link.Name)
		}
	}
	return names, err
}

func turnOn(settings []string) (err error) {
	if slices.Contains(settings, forwarding6) {
		// A router ignores advertisements unless told otherwise, and would lose its default route.
		paths, _ := filepath.Glob(conf6 + "*/accept_ra")
		for _, path := range paths {
			if setting(path) == "1" && path != conf6+"default/accept_ra" {
				// The interface may have gone meanwhile.
				_ = set(path, "2")
			}
		}
	}
	for _, path := range settings {
		err = errors.Join(err, set(path, "1"))
	}
	return err
}

// restoreForwarding turns off what Coppice turned on, unless an interface has come since that may need it.
func restoreForwarding() error {
	now, err := hostInterfaces()
	for path, then := range readSeparate() {
		if err == nil && !slices.ContainsFunc(now, func(name string) bool { return !slices.Contains(then, name) }) {
			err = set(path, "0")
		}
	}
	return errors.Join(err, os.RemoveAll(separatePath))
}

func setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func set(path, value string) error {
	return os.WriteFile(path, []byte(value), 0)
}
