package daemon

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"coppice.dev/coppice/internal/wildcarddns"
)

// DNSConfig holds the settings of the built-in answer for the domain.
type DNSConfig struct {
	Listen    string
	Addresses []string
}

// dnsAddresses are the flag's, or else the address in the public URL, or else the gateway's own.
func (c Config) dnsAddresses() ([]netip.Addr, error) {
	if c.DNS.Listen == "" {
		if len(c.DNS.Addresses) > 0 {
			return nil, errors.New("--dns-addresses needs --dns-listen")
		}
		return nil, nil
	}
	var addresses []netip.Addr
	for _, text := range c.DNS.Addresses {
		address, err := netip.ParseAddr(strings.Trim(text, " []"))
		if err != nil || address.IsUnspecified() || address.Zone() != "" {
			return nil, fmt.Errorf("--dns-addresses: %q is not an IP address at which clients can reach the gateway", text)
		}
		if !slices.Contains(addresses, address.Unmap()) {
			addresses = append(addresses, address.Unmap())
		}
	}
	if len(addresses) > wildcarddns.MaxAddresses {
		return nil, fmt.Errorf("--dns-addresses takes at most %d addresses", wildcarddns.MaxAddresses)
	} else if len(addresses) > 0 {
		return addresses, nil
	}
	listening, _, _ := net.SplitHostPort(c.Listen)
	for _, host := range append(c.publicHosts(), listening) {
		// Behind a proxy, loopback is not where clients go.
		if address, err := netip.ParseAddr(host); err == nil && !address.IsUnspecified() && (c.PublicURL == "" || host != listening || !address.IsLoopback()) {
			return []netip.Addr{address.Unmap()}, nil
		}
	}
	return nil, errors.New("--dns-listen needs --dns-addresses, since neither --public-url nor --listen gives the address at which clients reach the gateway")
}

// listenDNS returns nil without --dns-listen.
func (c Config) listenDNS(domain string) (*wildcarddns.Server, error) {
	answers, err := c.dnsAddresses()
	if err != nil || len(answers) == 0 {
		return nil, err
	}
	address := c.DNS.Listen
	if bare, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
		address = netip.AddrPortFrom(bare, 53).String()
	}
	server, err := wildcarddns.Listen(address, withoutPort(domain), answers)
	if err != nil {
		return nil, fmt.Errorf("--dns-listen: %w: give one of this host's addresses, with a port that no other name server uses", err)
	}
	return server, nil
}

func withoutPort(domain string) string { return (&url.URL{Host: domain}).Hostname() }
