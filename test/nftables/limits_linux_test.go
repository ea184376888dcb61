package nftables

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

// echoTime is how long bytes take there and back.
func echoTime(conn net.Conn, size int) (time.Duration, error) {
	began := time.Now()
	if err := conn.SetDeadline(began.Add(patience)); err != nil {
		return 0, err
	}
	go func() { _, _ = conn.Write(make([]byte, size)) }()
	_, err := io.CopyN(io.Discard, conn, int64(size))
	return time.Since(began), err
}

// A busy machine only makes a transfer slower, so this checks the ceiling. benchmarks has the accuracy.
func TestABandwidthLimitHoldsEachWayForDirectAndProxiedFlowsUntilItIsLifted(t *testing.T) {
	const rate, size = 8e6, 250e3
	newOutside(t)
	i := newInstallation(t)
	var transfers sync.WaitGroup
	var limited []*sandbox
	for _, to := range [][]netip.Addr{allowed[:1], proxied[1:]} {
		for _, rates := range [][2]int64{{rate, 0}, {0, rate}} {
			policy := usualPolicy()
			policy.Upload, policy.Download = rates[0], rates[1]
			s := i.attach(policy)
			limited = append(limited, s)
			conn := s.reaches(t, "tcp", to)[0]
			transfers.Go(func() {
				if took, err := echoTime(conn, size); err != nil || took.Seconds() < 0.9*size*8/rate {
					t.Errorf("to %s under %v, %g bytes took %v: %v", to, rates, size, took, err)
				}
			})
		}
	}
	transfers.Wait()
	must(t, i.Close())
	i.start()
	for _, s := range limited {
		must(t, i.set(s, usualPolicy()))
		if queues := s.On(harness.Command(t.Context(), "tc", "qdisc")).Must(t); strings.Contains(queues, "tbf") {
			t.Errorf("a limit from before the restart is left inside: %s", queues)
		}
	}
	if queues := run(t, "tc", "qdisc"); strings.Contains(queues, "tbf") {
		t.Errorf("a limit from before the restart is left: %s", queues)
	}
	if err := i.set(limited[0], hostdriver.Policy{Upload: 100}); !errors.Is(err, hostdriver.ErrUnsupported) {
		t.Errorf("a rate that passes no packet gave %v", err)
	}
}

func TestTheLongestListsLoadAndNftCanLoadWhatItListsOfThem(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	policy := usualPolicy()
	policy.Published = publishedEcho
	for port := range uint16(4) {
		many := slices.Clone(forbidden)
		for n := range 4096 {
			many = append(many, netip.AddrFrom4([4]byte{100, byte(port), byte(n >> 4), byte(n << 4)}), netip.MustParseAddr(fmt.Sprintf("2001:db8:f%d::%x", port, 4*n)))
		}
		wide := passage(netpolicy.TCP|netpolicy.UDP, many)
		if port == 2 {
			// Pairs of addresses need intervals.
			for _, address := range many[len(forbidden):] {
				many = append(many, address.Next())
			}
			wide = passage(wide.Protocols, many)
		}
		wide.Ports = []netpolicy.PortRange{{First: 100 + port, Last: 100 + port}, {First: 65000 + 100*port, Last: 65050 + 100*port}}
		policy.Filter.Passages = append(policy.Filter.Passages, wide)
	}
	s := i.attach(policy)
	s.hasUsualPolicy(t, o)
	listener, err := o.Listen("tcp", ":103")
	must(t, err)
	defer func() { _ = listener.Close() }()
	go echoStreams(listener)
	for _, address := range forbidden {
		connect(t, s.Host, "tcp", netip.AddrPortFrom(address, 103))
	}
	policy.Filter = &hostdriver.Filter{ID: policy.Filter.ID, Passages: policy.Filter.Passages[:3]}
	for _, ports := range [][]netpolicy.PortRange{{{First: 8, Last: 8}}, {{First: 9, Last: 19}}, nil} {
		narrow := netpolicy.Passage{Protocols: netpolicy.UDP, Ports: ports, To: netpolicy.SetOf(netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8:3::/48"))}
		if ports == nil {
			narrow.Protocols = netpolicy.ICMP | netpolicy.Other
		}
		policy.Filter.Passages = append(policy.Filter.Passages, narrow)
	}
	must(t, i.set(s, policy))
	s.isRefused(t, forbidden)
	listed := run(t, "nft", "list", "ruleset")
	harness.Command(t.Context(), "nft", "--check", "--file", "-").Input(strings.ReplaceAll(listed, "coppice-", "copy-")).Must(t)
}

func TestManySingleAddressesCanBeDenied(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	denied := slices.Clone(forbidden)
	for n := range 100 {
		denied = append(denied, netip.AddrFrom4([4]byte{192, 0, 2, byte(2 * n)}), netip.MustParseAddr(fmt.Sprintf("2001:db8:f::%x", 3*n)))
	}
	rules := netpolicy.Policy{Own: netpolicy.Layer{Rules: []netpolicy.Rule{{Addresses: passage(0, denied).To}}}}
	passages, err := rules.Flatten()
	must(t, err)
	s := i.attach(hostdriver.Policy{Filter: &hostdriver.Filter{ID: "0123456789abcdef", Passages: passages}})
	s.reaches(t, "tcp udp", slices.Concat(allowed, proxied))
	s.isRefused(t, slices.Concat(denied, addresses("10.0.0.1 fd00::1")))
	s.leaksNothing(t, o, forbidden)
	harness.Command(t.Context(), "nft", "--check", "--file", "-").Input(strings.ReplaceAll(run(t, "nft", "list", "ruleset"), "coppice-", "copy-")).Must(t)
}

func TestFragmentsAndErrorsFareAsTheirFlows(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	onlyUDP := passage(netpolicy.UDP, allowed)
	onlyUDP.Ports = []netpolicy.PortRange{{First: echoPort, Last: echoPort + 1}}
	s := i.attach(hostdriver.Policy{Filter: &hostdriver.Filter{ID: "0123456789abcdef", Passages: []netpolicy.Passage{onlyUDP}}})
	for _, conn := range s.reaches(t, "udp", allowed) {
		must(t, exchange(conn, strings.Repeat("whole", 2000), patience))
	}
	large := strings.Repeat("forbidden", 1000)
	for family := range 2 {
		conn, err := dial(s.Host, "udp", netip.AddrPortFrom(forbidden[family], echoPort), patience)
		must(t, err)
		_, err = io.WriteString(conn, large)
		must(t, errors.Join(err, conn.Close()))

		// Nothing listens there, and the policy passes no ICMP of its own.
		conn, err = dial(s.Host, "udp", netip.AddrPortFrom(allowed[family], echoPort+1), patience)
		must(t, err)
		if err := errors.Join(exchange(conn, "anyone?", patience), conn.Close()); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("the far end's error should have come back: %v", err)
		}
	}
	o.requireUnheard(t, large)
}

func TestOneSandboxGetsOnlyItsShareOfTheConnectionTable(t *testing.T) {
	newOutside(t)
	i := newInstallation(t)
	greedy, other := i.attach(hostdriver.Policy{}), i.attach(hostdriver.Policy{})
	open := greedy.reaches(t, "tcp", allowed)
	limit, err := strconv.Atoi(regexp.MustCompile(`ct count over (\d+)`).FindStringSubmatch(run(t, "nft", "list", "chain", "inet", i.table(), "arriving"))[1])
	must(t, err)
	conn, err := greedy.ListenPacket("udp4", ":0")
	must(t, err)
	defer func() { _ = conn.Close() }()
	for port := range limit + 500 {
		_, err := conn.WriteTo(nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(allowed[0], uint16(10000+port))))
		must(t, err)
	}
	greedy.isRefused(t, allowed)
	goOn(t, open)
	other.reaches(t, "tcp", allowed)
	denials, err := i.Denials(t.Context())
	must(t, err)
	if refused := denials[greedy.link.ID]; len(denials) != 1 || refused.Packets < 500 || len(refused.Recent) > 64 || refused.Recent[0].Reason != hostdriver.RefusedConnections {
		t.Errorf("the denials are %+v", denials)
	}
}
