package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"coppice.dev/coppice/internal/netpolicy"
)

const (
	hostConfig      = "/etc/resolv.conf"
	exchangeTimeout = 2 * time.Second
	// lookupAttempts is for the proxy's own queries. A sandbox repeats its own.
	lookupAttempts = 2
	// datagramSize is not split on any usual path.
	datagramSize = 1232
	maxAnswerAge = 30 * time.Second
	maxAnswers   = 4096
	// maxAddresses is for each family of a name.
	maxAddresses = 16
)

// ErrUnresolved means that no address was found for a name.
var ErrUnresolved = errors.New("cannot resolve")

var errNoNameserver = errors.New("no name server answered")

// nameserver is a server of the sandbox's choice. No list of them means the host's.
type nameserver struct {
	address  netip.AddrPort
	udp, tcp bool
}

// ownNameservers returns the sandbox's servers that it may ask, or the rule that leaves it none.
func ownNameservers(policy *netpolicy.Policy) (servers []nameserver, rule string) {
	for _, address := range policy.Nameservers {
		udp := policy.DecideShared(netpolicy.Flow{Protocol: netpolicy.UDP, To: address})
		tcp := policy.DecideShared(netpolicy.Flow{Protocol: netpolicy.TCP, To: address})
		if udp.Allowed || tcp.Allowed {
			servers = append(servers, nameserver{address, udp.Allowed, tcp.Allowed})
		} else if rule == "" {
			rule = fmt.Sprintf("spec.network.dnsServers has %s, which is refused: %s", address, udp.Rule)
		}
	}
	if len(servers) > 0 {
		return servers, ""
	}
	return nil, rule
}

// nameserversFor says who tells the proxy where a name leads. A sandbox's own
// servers could send a name that a NetworkPolicy allows to any address, or any name to a server that it rules.
func nameserversFor(policy *netpolicy.Policy, name string) (servers []nameserver, rule string) {
	if len(policy.Nameservers) == 0 || hasSharedHTTPRules(policy) {
		return nil, ""
	}
	for _, shared := range policy.Shared.Rules {
		if slices.ContainsFunc(shared.Domains, func(domain netpolicy.Domain) bool { return domain.Matches(name) }) {
			return nil, ""
		}
	}
	return ownNameservers(policy)
}

func hostNameservers() (servers []nameserver) {
	// Read each time, since a laptop's name servers change with its network.
	config, err := dns.ClientConfigFromFile(hostConfig)
	if err != nil {
		return nil
	}
	for _, server := range config.Servers {
		if address, err := netip.ParseAddrPort(net.JoinHostPort(server, config.Port)); err == nil {
			servers = append(servers, nameserver{address, true, true})
		}
	}
	return servers
}

// exchange asks a question afresh, so that nothing else of a sandbox's query leaves the host.
func exchange(ctx context.Context, servers []nameserver, name string, kind uint16, signatures bool) (*dns.Msg, error) {
	if len(servers) == 0 {
		servers = hostNameservers()
	}
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).SetEdns0(datagramSize, signatures)
	for _, server := range servers {
		if reply := server.ask(ctx, query); reply != nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return reply, nil
		}
	}
	return nil, errNoNameserver
}

func (s nameserver) ask(ctx context.Context, query *dns.Msg) *dns.Msg {
	over := func(network string) (*dns.Msg, error) {
		reply, _, err := (&dns.Client{Net: network, Timeout: exchangeTimeout}).ExchangeContext(ctx, query, s.address.String())
		return reply, err
	}
	if s.udp {
		// A reply that is there but cannot be read was probably cut short.
		switch reply, err := over("udp"); {
		case reply == nil:
			return nil
		case err == nil && (!reply.Truncated || !s.tcp):
			return reply
		}
	}
	if s.tcp {
		if reply, err := over("tcp"); err == nil {
			return reply
		}
	}
	return nil
}

// answers remembers the proxy's own lookups.
type answers struct {
	mu    sync.Mutex
	known map[string]answer
}

type answer struct {
	addresses []netip.Addr
	err       error
	expires   time.Time
}

// resolve returns at least one address. It takes an answer that expired no longer ago than stale.
func (a *answers) resolve(ctx context.Context, servers []nameserver, name string, stale time.Duration) ([]netip.Addr, error) {
	key := name
	if len(servers) > 0 {
		key = fmt.Sprint(name, servers)
	}
	a.mu.Lock()
	found, known := a.known[key]
	a.mu.Unlock()
	if !known || time.Since(found.expires) >= stale {
		if found = lookUp(ctx, servers, name); ctx.Err() == nil {
			a.mu.Lock()
			makeRoom(a.known, maxAnswers)
			put(&a.known, key, found)
			a.mu.Unlock()
		}
	}
	return slices.Clone(found.addresses), found.err
}

func lookUp(ctx context.Context, servers []nameserver, name string) (found answer) {
	var replies [2]*dns.Msg
	var both sync.WaitGroup
	for i, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		both.Go(func() {
			for attempt := 0; attempt < lookupAttempts && replies[i] == nil; attempt++ {
				replies[i], _ = exchange(ctx, servers, name, kind, false)
			}
		})
	}
	both.Wait()
	age, cause := maxAnswerAge, errors.New("it has no address")
	for _, reply := range replies {
		if reply == nil {
			age, cause = 0, errNoNameserver
			continue
		}
		limit := len(found.addresses) + maxAddresses
		for _, record := range reply.Answer {
			age = min(age, time.Duration(record.Header().Ttl)*time.Second)
			var address netip.Addr
			switch record := record.(type) {
			case *dns.A:
				address, _ = netip.AddrFromSlice(record.A.To4())
			case *dns.AAAA:
				address, _ = netip.AddrFromSlice(record.AAAA)
			}
			if address.IsValid() && len(found.addresses) < limit {
				found.addresses = append(found.addresses, address)
			}
		}
	}
	if len(found.addresses) == 0 {
		age, found.err = 0, fmt.Errorf("%w %s: %w", ErrUnresolved, name, cause)
	}
	found.expires = time.Now().Add(age)
	return found
}
