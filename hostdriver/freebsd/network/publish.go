package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
)

// portsDir has a file for each published port of every installation, since pf takes two rules
// for one port without a word. Each is a hard link to its holding, which makes it atomic and tells its owner.
const portsDir = "/var/run/coppice-ports"

var (
	portHolding   = regexp.MustCompile(`^(tcp|udp)[0-9]+$`)
	protocolWords = map[netpolicy.Protocols]string{netpolicy.TCP: "tcp", netpolicy.UDP: "udp"}
)

func holdingOf(p hostdriver.Publication) string {
	return fmt.Sprint(protocolWords[p.Protocol], p.HostPort)
}

func checkPublications(published []hostdriver.Publication) error {
	taken := map[string]bool{}
	for _, p := range published {
		if taken[holdingOf(p)] || protocolWords[p.Protocol] == "" || p.HostPort == 0 || p.Port == 0 {
			return fmt.Errorf("port %d cannot be published at %d: each needs TCP or UDP, and a host's port of its own", p.Port, p.HostPort)
		}
		taken[holdingOf(p)] = true
	}
	return nil
}

func (h *holdings) hasPort(id hostdriver.ID, thing string) bool {
	own, ownErr := os.Stat(h.path(id, thing))
	claim, claimErr := os.Stat(filepath.Join(portsDir, thing))
	return ownErr == nil && claimErr == nil && os.SameFile(own, claim)
}

// claimPorts fails with EADDRINUSE if another instance on the host publishes one.
func (h *holdings) claimPorts(link hostdriver.Link) error {
	for _, p := range link.Policy.Published {
		thing := holdingOf(p)
		if err := errors.Join(h.add(link.ID, thing), os.MkdirAll(portsDir, 0o700)); err != nil {
			return err
		}
		switch err := os.Link(h.path(link.ID, thing), filepath.Join(portsDir, thing)); {
		case err == nil:
		case !errors.Is(err, fs.ErrExist):
			return err
		case !h.hasPort(link.ID, thing):
			return fmt.Errorf("host port %d/%s: %w: another sandbox publishes it", p.HostPort, protocolWords[p.Protocol], syscall.EADDRINUSE)
		}
	}
	return nil
}

func (h *holdings) freePort(id hostdriver.ID, thing string) error {
	if !h.hasPort(id, thing) {
		return nil
	}
	return os.Remove(filepath.Join(portsDir, thing))
}
