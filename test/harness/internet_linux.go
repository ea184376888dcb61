package harness

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/internal/authority"
)

// Internet is a test host behind the default route, with the machine's resolver and a certificate authority.
type Internet struct {
	*Host
	Authority *authority.Authority
	// CAFile holds the authority's certificate. A daemon trusts it through SSL_CERT_FILE.
	CAFile string

	resolver []io.Closer

	mu      sync.Mutex
	names   zone
	queries []string
	sites   int
}

// StartInternet makes one. Its sites are in 198.18.0.0/16 and 2001:db8:18::/64, or if private in 10.18.0.0/16 and fd00:18::/64.
func StartInternet() (*Internet, error) {
	host, err := StartHost(HostOptions{DefaultRoute: true, Addresses: []string{"198.18.0.2/16", "2001:db8:18::2/64", "10.18.0.2/16", "fd00:18::2/64"}})
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "internet")
	if err != nil {
		return nil, err
	}
	i := &Internet{Host: host, CAFile: filepath.Join(dir, "ca.pem"), names: zone{}}
	if i.Authority, err = authority.Open(filepath.Join(dir, "key.pem"), "Test internet"); err != nil {
		return nil, err
	}
	packets, packetsErr := net.ListenPacket("udp", Resolver)
	streams, streamsErr := net.Listen("tcp", Resolver)
	if err := errors.Join(packetsErr, streamsErr, os.WriteFile(i.CAFile, i.Authority.PEM(), 0o644)); err != nil {
		return nil, err
	}
	go func() { _ = dns.ActivateAndServe(nil, packets, i) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, i) }()
	i.resolver = []io.Closer{packets, streams}
	return i, nil
}

// Close makes way for another.
func (i *Internet) Close() error {
	err := i.Host.Close()
	for _, socket := range i.resolver {
		err = errors.Join(err, socket.Close())
	}
	return err
}

// ServeDNS answers a query, and notes its name.
func (i *Internet) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.queries = append(i.queries, strings.TrimSuffix(strings.ToLower(query.Question[0].Name), "."))
	i.names.ServeDNS(w, query)
}

// WasAsked is whether a query for the name has reached the resolver.
func (i *Internet) WasAsked(name string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Contains(i.queries, name)
}

// Name makes a name resolve to these addresses.
func (i *Internet) Name(name string, addresses ...netip.Addr) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.names[name] = nil
	for _, address := range addresses {
		i.names[name] = append(i.names[name], address.String())
	}
}

// Site is a name and two addresses that no other test uses.
type Site struct {
	// Name is such as site7.example.
	Name       string
	IPv4, IPv6 netip.Addr
	internet   *Internet
}

// NewSite adds a site with public addresses.
func (i *Internet) NewSite(t testing.TB) Site {
	t.Helper()
	return i.newSite(t, "198.18", "2001:db8:18")
}

// NewPrivateSite adds a site in the private ranges.
func (i *Internet) NewPrivateSite(t testing.TB) Site {
	t.Helper()
	return i.newSite(t, "10.18", "fd00:18")
}

func (i *Internet) newSite(t testing.TB, prefix4, prefix6 string) Site {
	t.Helper()
	i.mu.Lock()
	i.sites++
	number := i.sites
	i.mu.Unlock()
	site := Site{
		Name: fmt.Sprintf("site%d.example", number), internet: i,
		IPv4: netip.MustParseAddr(fmt.Sprintf("%s.%d.%d", prefix4, 1+number/256, number%256)),
		IPv6: netip.MustParseAddr(fmt.Sprintf("%s::1:%x", prefix6, number)),
	}
	Must(t, i.Do(func() error {
		link, err := netlink.LinkByName(hostLink)
		for _, address := range []netip.Addr{site.IPv4, site.IPv6} {
			if err == nil {
				err = netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice()), Flags: unix.IFA_F_NODAD})
			}
		}
		return err
	}))
	i.Name(site.Name, site.IPv4, site.IPv6)
	return site
}

// Serve serves HTTP on a port of both addresses until the test ends.
func (s Site) Serve(t testing.TB, port uint16, handler http.Handler) {
	t.Helper()
	for _, address := range []netip.Addr{s.IPv4, s.IPv6} {
		s.internet.Serve(t, netip.AddrPortFrom(address, port).String(), handler)
	}
}

// ServeTLS is Serve with TLS and HTTP/2. The certificate is for the site's name and those directly beneath it.
func (s Site) ServeTLS(t testing.TB, port uint16, handler http.Handler) {
	t.Helper()
	certificate, err := s.internet.Authority.Issue(24*time.Hour, s.Name, "*."+s.Name)
	Must(t, err)
	for _, address := range []netip.Addr{s.IPv4, s.IPv6} {
		listener, err := s.internet.Listen("tcp", netip.AddrPortFrom(address, port).String())
		Must(t, err)
		server := &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}}}
		go func() { _ = server.ServeTLS(listener, "", "") }()
		t.Cleanup(func() { _ = server.Close() })
	}
}
