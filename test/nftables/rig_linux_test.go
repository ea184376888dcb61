package nftables

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/lease"
	"coppice.dev/coppice/hostdriver/linux/network"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

// The tests change what the whole namespace shares, so none is parallel.

const (
	// patience is for what must arrive, and silence for what must not.
	patience, silence = 30 * time.Second, 40 * time.Millisecond

	echoPort = 7
)

var (
	must = harness.Must

	allowed   = addresses("198.51.100.10 2001:db8:1::10")
	forbidden = addresses("198.51.100.11 2001:db8:1::11")
	proxied   = addresses("198.51.100.12 2001:db8:1::12")
	hostOwn   = addresses("198.51.100.1 2001:db8:1::1")
)

func addresses(list string) (parsed []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func passage(protocols netpolicy.Protocols, to []netip.Addr) netpolicy.Passage {
	var prefixes []netip.Prefix
	for _, address := range to {
		prefixes = append(prefixes, netip.PrefixFrom(address, address.BitLen()))
	}
	return netpolicy.Passage{Protocols: protocols, To: netpolicy.SetOf(prefixes...)}
}

// usualPolicy passes allowed, in a list with other addresses, and diverts proxied.
func usualPolicy() hostdriver.Policy {
	toProxy := passage(netpolicy.TCP, proxied)
	toProxy.Proxied = true
	direct := passage(netpolicy.AllProtocols, append(addresses("192.0.2.1 2001:db8:2::1"), allowed...))
	return hostdriver.Policy{Filter: &hostdriver.Filter{ID: "0123456789abcdef", Passages: []netpolicy.Passage{direct, toProxy}}}
}

// outside is the test host behind the default route. It echoes TCP and UDP, and notes each datagram.
type outside struct {
	*harness.Host
	heard sync.Map
}

func newOutside(t *testing.T) *outside {
	o := &outside{Host: harness.NewHost(t, harness.HostOptions{DefaultRoute: true, Addresses: strings.Fields(
		"198.51.100.10/24 198.51.100.11/24 198.51.100.12/24 2001:db8:1::10/64 2001:db8:1::11/64 2001:db8:1::12/64")})}
	serveEcho(t, o.Host, &o.heard, append(append(allowed[:2:2], forbidden...), proxied...))
	return o
}

func serveEcho(t *testing.T, host *harness.Host, heard *sync.Map, at []netip.Addr) {
	for _, address := range at {
		streams, err := host.Listen("tcp", netip.AddrPortFrom(address, echoPort).String())
		must(t, err)
		packets, err := host.ListenPacket("udp", netip.AddrPortFrom(address, echoPort).String())
		must(t, err)
		t.Cleanup(func() { must(t, errors.Join(streams.Close(), packets.Close())) })
		go echoStreams(streams)
		go echoPackets(packets, heard)
	}
}

func echoStreams(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}()
	}
}

func echoPackets(conn net.PacketConn, heard *sync.Map) {
	for packet := make([]byte, 1<<16); ; {
		size, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		heard.Store(string(packet[:size]), true)
		_, _ = conn.WriteTo(packet[:size], from)
	}
}

// installation is the driver's network alone, with an echo where the daemon's resolver and proxy would be.
type installation struct {
	*network.Network
	t       *testing.T
	config  hostdriver.Config
	leases  *lease.Table
	sockets hostdriver.Sockets
}

func newInstallation(t *testing.T) *installation {
	must(t, harness.Isolated())
	i := &installation{t: t, config: hostdriver.Config{
		Installation: hostdriver.NewID(), Subnet4: netip.MustParsePrefix("10.78.0.0/16"), Subnet6: netip.MustParsePrefix("fd63:6f70:7069::/64"),
	}}
	var err error
	i.leases, err = lease.Open(lease.HostDir, i.config.Installation)
	must(t, err)
	i.start()
	t.Cleanup(func() {
		must(t, i.Close())
		i.open()
		for _, id := range i.leases.List() {
			must(t, errors.Join(i.Detach(context.Background(), id), i.leases.Release(id)))
		}
		must(t, errors.Join(i.Purge(), i.Close()))
	})
	return i
}

func (i *installation) table() string { return "coppice-" + string(i.config.Installation) }

func (i *installation) open() {
	var err error
	i.Network, err = network.Open(i.config, i.leases)
	must(i.t, err)
}

func (i *installation) start() {
	i.open()
	i.requireRepairs(0)
	var err error
	i.sockets, err = i.Listen(i.t.Context())
	must(i.t, err)
	go echoStreams(i.sockets.Diverted)
	go echoPackets(i.sockets.DNSPackets, new(sync.Map))
}

func (i *installation) requireRepairs(count int) {
	i.t.Helper()
	if repairs, err := i.Maintain(i.t.Context()); err != nil || len(repairs) != count {
		i.t.Fatalf("Maintain should make %d repairs, and gave %q, %v", count, repairs, err)
	}
}

// sandbox is a process in a network namespace, in which the test opens sockets.
type sandbox struct {
	*harness.Host
	link      hostdriver.Link
	addresses []netip.Addr
}

func (i *installation) attach(policy hostdriver.Policy) *sandbox {
	i.t.Helper()
	process := exec.CommandContext(i.t.Context(), "sleep", "600")
	process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	must(i.t, process.Start())
	stack, err := harness.OpenStack(fmt.Sprintf("/proc/%d/ns/net", process.Process.Pid))
	must(i.t, err)
	i.t.Cleanup(func() {
		_ = process.Wait()
		must(i.t, stack.Close())
	})
	// As in a real sandbox, the link-local address works at once.
	must(i.t, stack.Do(func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0) }))
	s := &sandbox{Host: stack, link: hostdriver.Link{ID: hostdriver.NewID(), Stack: hostdriver.Stack(process.Process.Pid), Policy: policy}}
	s.link.Slot, err = i.leases.Acquire(s.link.ID)
	must(i.t, err)
	s.addresses, err = i.Attach(i.t.Context(), s.link)
	must(i.t, err)
	return s
}

func (i *installation) set(s *sandbox, policy hostdriver.Policy) error {
	s.link.Policy = policy
	return i.SetPolicy(i.t.Context(), s.link)
}

func run(t *testing.T, name string, arguments ...string) string {
	t.Helper()
	return harness.Command(t.Context(), name, arguments...).Must(t)
}

func dial(from *harness.Host, protocol string, to netip.AddrPort, within time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	return from.DialContext(ctx, protocol, to.String())
}

// exchange has a message echoed. It sends a datagram again, as a link's first may be lost.
func exchange(conn net.Conn, message string, within time.Duration) (err error) {
	_, isStream := conn.(*net.TCPConn)
	for deadline := time.Now().Add(within); time.Now().Before(deadline); {
		wait := min(within, 100*time.Millisecond)
		if isStream {
			wait = within
		}
		if err = conn.SetDeadline(time.Now().Add(wait)); err == nil {
			_, err = io.WriteString(conn, message)
		}
		if err == nil {
			_, err = io.ReadFull(conn, make([]byte, len(message)))
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return os.ErrDeadlineExceeded
}

// connect returns a flow that has carried a message both ways.
func connect(t *testing.T, from *harness.Host, protocol string, to netip.AddrPort) net.Conn {
	t.Helper()
	conn, err := dial(from, protocol, to, patience)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	if err := exchange(conn, "hello", patience); err != nil {
		t.Fatalf("%s to %s: %v", protocol, to, err)
	}
	return conn
}

func (s *sandbox) reaches(t *testing.T, protocols string, to []netip.Addr) (flows []net.Conn) {
	t.Helper()
	for protocol := range strings.FieldsSeq(protocols) {
		for _, address := range to {
			flows = append(flows, connect(t, s.Host, protocol, netip.AddrPortFrom(address, echoPort)))
		}
	}
	return flows
}

// leaksNothing sends datagrams, since a connection would also fail if only its replies were lost.
func (s *sandbox) leaksNothing(t *testing.T, o *outside, to []netip.Addr) {
	t.Helper()
	message := string(hostdriver.NewID())
	for _, address := range to {
		conn, err := dial(s.Host, "udp", netip.AddrPortFrom(address, echoPort), patience)
		must(t, err)
		_, err = io.WriteString(conn, message)
		must(t, errors.Join(err, conn.Close()))
	}
	o.requireUnheard(t, message)
}

func (o *outside) requireUnheard(t *testing.T, message string) {
	t.Helper()
	time.Sleep(silence)
	if _, heard := o.heard.Load(message); heard {
		t.Error("a forbidden datagram arrived")
	}
}

func (s *sandbox) isRefused(t *testing.T, to []netip.Addr) {
	t.Helper()
	for _, address := range to {
		if _, err := dial(s.Host, "tcp", netip.AddrPortFrom(address, echoPort), patience); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("%s should be refused, and gave %v", address, err)
		}
	}
}

// hasUsualPolicy tells the proxy from the test host by UDP, which would reach the latter.
func (s *sandbox) hasUsualPolicy(t *testing.T, o *outside) {
	t.Helper()
	s.reaches(t, "tcp udp", allowed)
	s.reaches(t, "tcp", proxied)
	s.isRefused(t, forbidden)
	s.leaksNothing(t, o, append(proxied[:2:2], forbidden...))
}

func goOn(t *testing.T, flows []net.Conn) {
	t.Helper()
	for _, conn := range flows {
		if err := exchange(conn, "again", patience); err != nil {
			t.Errorf("the open flow to %s: %v", conn.RemoteAddr(), err)
		}
	}
}

func requireText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in: %s", part, text)
		}
	}
}
