//go:build linux

package freebsd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/internal/envd"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

const other4, echoPort = "198.51.100.11", "7"

// linked is a driver without a daemon, so that nothing is repaired unasked. A test host echoes at public4, public6 and other4.
type linked struct {
	*machine
	hostdriver.Network
	tools   *toolLog
	driver  hostdriver.Driver
	outside *harness.Host
}

// toolLog keeps the names of the tools that have run.
type toolLog struct {
	kernel.Kernel
	mu  sync.Mutex
	ran []string
}

func (l *toolLog) Run(ctx context.Context, stdin string, command ...string) (kernel.Output, error) {
	l.mu.Lock()
	l.ran = append(l.ran, command[0])
	l.mu.Unlock()
	return l.Kernel.Run(ctx, stdin, command...)
}

func (l *toolLog) during(f func()) string {
	l.ran = nil
	f()
	return strings.Join(l.ran, " ")
}

func newLinked(t *testing.T) *linked {
	l := &linked{outside: harness.NewHost(t, harness.HostOptions{Addresses: []string{public4 + "/24", public6 + "/64", other4 + "/24"}, DefaultRoute: true})}
	listener, err := l.outside.Listen("tcp", ":"+echoPort)
	must(t, err)
	serveEach(t, listener, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	l.machine = newMachine(t)
	l.tools = &toolLog{Kernel: l.Host}
	l.image()
	l.open()
	t.Cleanup(func() {
		must(t, errors.Join(l.driver.Purge(context.Background()), l.driver.Close()))
		if left := l.Inventory(); len(left) > 0 {
			t.Errorf("a purge left %q", left)
		}
	})
	return l
}

func serveEach(t *testing.T, listener net.Listener, serve func(net.Conn)) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				serve(conn)
				_ = conn.Close()
			}()
		}
	}()
}

// open starts a new driver, whose proxy answers each flow with its destination.
func (l *linked) open() {
	if l.driver != nil {
		must(l.t, l.driver.Close())
	}
	var err error
	l.driver, err = openDriver(l.config, l.tools)
	must(l.t, err)
	must(l.t, l.driver.Setup(l.t.Context()))
	l.Network = l.driver.Network()
	l.repairs()
	sockets, err := l.Listen(l.t.Context())
	must(l.t, err)
	serveEach(l.t, sockets.Diverted, func(conn net.Conn) {
		_, _ = fmt.Fprintln(conn, conn.LocalAddr())
		_, _ = io.Copy(io.Discard, conn)
	})
}

func (l *linked) repairs() string {
	l.t.Helper()
	repairs, err := l.Maintain(l.t.Context())
	must(l.t, err)
	return strings.Join(repairs, "; ")
}

// jailed is an instance, in whose network stack the test opens sockets.
type jailed struct {
	hostdriver.Link
	do func(func() error) error
}

func (l *linked) start() *jailed {
	t, id := l.t, hostdriver.NewID()
	t.Cleanup(func() {
		ctx, d := context.Background(), l.driver
		must(t, errors.Join(d.Runtime().Destroy(ctx, id), d.Network().Detach(ctx, id), d.Storage().Destroy(ctx, id), d.Leases().Release(id)))
	})
	disk, err := l.driver.Storage().Create(t.Context(), id, l.image(), 16<<20)
	must(t, err)
	slot, err := l.driver.Leases().Acquire(id)
	must(t, err)
	running, err := l.driver.Runtime().Start(t.Context(), hostdriver.Spec{
		ID: id, Slot: slot, Disk: disk, Nameserver: l.Nameserver(), Limits: hostdriver.Limits{MilliCPU: 1000, Memory: 128 << 20, Processes: 64},
	})
	must(t, err)
	link := hostdriver.Link{ID: id, Slot: slot, Stack: running.Stack()}
	_, err = l.Attach(t.Context(), link)
	must(t, err)
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return running.Dial(ctx) }, DisableKeepAlives: true,
	}}
	var output strings.Builder
	_, err = envd.Run(t.Context(), client, "http://agent", envd.Command{Path: "bash", Args: []string{"-c", harness.StackScript}, Stdout: &output, Stderr: &output})
	must(t, err)
	stack, err := harness.EnterStack(output.String())
	must(t, err)
	t.Cleanup(func() { must(t, stack.Close()) })
	return &jailed{link, stack.Do}
}

func (l *linked) set(policy hostdriver.Policy, instances ...*jailed) {
	l.t.Helper()
	var links []hostdriver.Link
	for _, instance := range instances {
		instance.Policy = policy
		links = append(links, instance.Link)
	}
	must(l.t, l.SetPolicy(l.t.Context(), links...))
}

func (l *linked) anchorOf(j *jailed) string {
	return fmt.Sprintf("coppice/%s-%s", l.config.Installation, j.ID)
}

func (l *linked) holds(part string) bool {
	return slices.ContainsFunc(l.Inventory(), func(line string) bool { return strings.Contains(line, part) })
}

const sharedID = "0123456789abcdef"

// allowing passes everything to some addresses, and has TCP to public6 proxied.
func allowing(addresses ...string) hostdriver.Policy {
	set := func(addresses ...string) (prefixes []netip.Prefix) {
		for _, text := range addresses {
			address := netip.MustParseAddr(text)
			prefixes = append(prefixes, netip.PrefixFrom(address, address.BitLen()))
		}
		return prefixes
	}
	return hostdriver.Policy{Filter: &hostdriver.Filter{ID: sharedID, Passages: []netpolicy.Passage{
		{Protocols: netpolicy.AllProtocols, To: netpolicy.SetOf(set(addresses...)...)},
		{Protocols: netpolicy.TCP, To: netpolicy.SetOf(set(public6)...), Proxied: true},
	}}}
}

func (j *jailed) dial(host string, patience time.Duration) (conn net.Conn, err error) {
	err = j.do(func() error {
		conn, err = net.DialTimeout("tcp", net.JoinHostPort(host, echoPort), patience)
		return err
	})
	return conn, err
}

func (j *jailed) connect(t *testing.T, host string) net.Conn {
	t.Helper()
	conn, err := j.dial(host, time.Minute)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func echoes(conn net.Conn, size int) error {
	go func() { _, _ = conn.Write(make([]byte, size)) }()
	_, err := io.ReadFull(conn, make([]byte, size))
	return err
}

func (j *jailed) reaches(t *testing.T, host string) {
	t.Helper()
	must(t, echoes(j.connect(t, host), 1))
}

func (j *jailed) isProxied(t *testing.T) {
	t.Helper()
	var dialled string
	if _, err := fmt.Fscanln(j.connect(t, public6), &dialled); dialled != net.JoinHostPort(public6, echoPort) {
		t.Errorf("the proxy was told %q: %v", dialled, err)
	}
}

func (j *jailed) isRefused(t *testing.T, host string) {
	t.Helper()
	if _, err := j.dial(host, time.Minute); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%s should be refused, and gave %v", host, err)
	}
}

// isCutOff does not wait for long, since a packet may be dropped without an answer.
func (j *jailed) isCutOff(t *testing.T, hosts ...string) {
	t.Helper()
	for _, host := range hosts {
		if conn, err := j.dial(host, 50*time.Millisecond); err == nil {
			t.Errorf("%s was reached", host)
			_ = conn.Close()
		}
	}
}
