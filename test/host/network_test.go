//go:build linux

package host

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// These tests change what all daemons in the namespace share, so none is parallel.

const reachResolver = `timeout 10 bash -c ': </dev/tcp/10.78.0.1/53'`

var (
	publicAddresses  = []string{"198.51.100.10", "2001:db8:1::10"}
	privateAddresses = []string{"10.1.0.10", "172.16.1.10", "192.168.1.10", "100.64.1.10", "169.254.7.10", "fd00:1::10"}
)

func fetch(host string) string {
	return "curl -sS --max-time 3 --noproxy '*' http://" + net.JoinHostPort(host, "8080")
}

var tellSource = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	source, _, _ := net.SplitHostPort(r.RemoteAddr)
	_, _ = fmt.Fprint(w, source)
})

// internet is a test host with public and private addresses, which tells each client the address that it came from.
func internet(t *testing.T) *harness.Host {
	t.Helper()
	var addresses []string
	for _, text := range append(publicAddresses, privateAddresses...) {
		address := netip.MustParseAddr(text)
		addresses = append(addresses, netip.PrefixFrom(address, map[bool]int{true: 24, false: 64}[address.Is4()]).String())
	}
	host := harness.NewHost(t, harness.HostOptions{Addresses: addresses, DefaultRoute: true})
	host.Serve(t, ":8080", tellSource)
	harness.ServeDNS(t, map[string][]string{"site.example": publicAddresses})
	return host
}

func TestTheNetwork(t *testing.T) {
	outside := internet(t)
	office := harness.NewHost(t, harness.HostOptions{Addresses: []string{"203.0.113.10/24"}})
	must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0))
	d := harness.New(t, harness.Options{})
	setWarm(t, d, "base", 2)
	sandbox := d.NewSandbox(t, v1.SandboxSpec{})

	t.Run("public addresses are reached through NAT", func(t *testing.T) {
		prints(t, d, sandbox, fetch(publicAddresses[0]), "198.51.100.1")
		prints(t, d, sandbox, fetch(publicAddresses[1]), "2001:db8:1::1")
		d.MustShell(t, sandbox, `python3 -c '
import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
s.settimeout(10)
s.sendto(b"\x08\0\0\0\0\0\0\0", ("198.51.100.10", 0))
s.recv(64)'`)
	})

	t.Run("the host does not become a router for its other networks", func(t *testing.T) {
		if _, err := office.On(harness.Command(t.Context(), "sh", "-c", fetch(publicAddresses[0])+" --connect-timeout 0.5")).Text(); err == nil {
			t.Error("one of its networks reached another")
		}
	})

	t.Run("names resolve through the host's resolver on loopback", func(t *testing.T) {
		prints(t, d, sandbox, fetch("site.example")+" -4", "198.51.100.1")
		prints(t, d, sandbox, "RES_OPTIONS=use-vc getent ahostsv4 site.example | awk 'NR == 1 {print $1}'", publicAddresses[0])
		fails(t, d, sandbox, "getent hosts missing.example")
	})

	t.Run("private ranges are closed", func(t *testing.T) {
		for _, address := range privateAddresses {
			harness.Command(t.Context(), "sh", "-c", fetch(address)).Must(t)
			contains(t, fails(t, d, sandbox, fetch(address)), "connect")
		}
	})

	t.Run("the host's addresses are closed, public ones too", func(t *testing.T) {
		listener, err := net.Listen("tcp", ":8080")
		must(t, err)
		defer func() { _ = listener.Close() }()
		go func() { _ = http.Serve(listener, tellSource) }()
		for _, address := range []string{"198.51.100.1", "2001:db8:1::1", "10.78.0.1"} {
			harness.Command(t.Context(), "sh", "-c", fetch(address)).Must(t)
			contains(t, fails(t, d, sandbox, fetch(address)), "connect")
		}
		fails(t, d, sandbox, `timeout 10 bash -c ': </dev/tcp/fe80::1%eth0/8080'`)
	})

	t.Run("only the host reaches a sandbox", func(t *testing.T) {
		for _, neighbour := range []*v1.Sandbox{d.NewSandbox(t, v1.SandboxSpec{}), d.NewSandbox(t, v1.SandboxSpec{})} {
			d.MustShell(t, neighbour, "python3 -m http.server --bind :: 8080 >/dev/null 2>&1 &")
			if len(neighbour.Status.Addresses) != 2 {
				t.Fatalf("its addresses are %v", neighbour.Status.Addresses)
			}
			for _, address := range neighbour.Status.Addresses {
				harness.Eventually(t, func() error { _, err := harness.Command(t.Context(), "sh", "-c", fetch(address)).Text(); return err })
				fails(t, d, sandbox, fetch(address))
			}
			probe := fetch(neighbour.Status.Addresses[0]) + " --connect-timeout 0.5"
			if _, err := outside.On(harness.Command(t.Context(), "sh", "-c", probe)).Text(); err == nil {
				t.Error("another machine reached the sandbox")
			}
		}
	})

	t.Run("a forged source address goes nowhere", func(t *testing.T) {
		listener, err := outside.ListenPacket("udp6", ":9000")
		must(t, err)
		defer func() { _ = listener.Close() }()
		// Without CAP_NET_RAW, only IPv6 lets a program send from an address that it does not have.
		d.MustShell(t, sandbox, `python3 -c '
import socket
for source, text in (("fd63:6f70:7069::9999", b"forged"), ("::", b"own")):
    s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    s.setsockopt(socket.SOL_IP, 15, 1)  # IP_FREEBIND
    s.bind((source, 0))
    s.sendto(text, ("2001:db8:1::10", 9000))'`)
		must(t, listener.SetReadDeadline(time.Now().Add(time.Minute)))
		packet := make([]byte, 16)
		if size, _, err := listener.ReadFrom(packet); string(packet[:size]) != "own" {
			t.Errorf("the first packet to arrive was %q, %v", packet[:size], err)
		}
	})

	t.Run("no internet access holds from the first command, on a warm instance", func(t *testing.T) {
		setWarm(t, d, "base", 2)
		hits := metric(t, d, "coppice_pool_hits_total")
		sealed := d.NewSandbox(t, v1.SandboxSpec{Network: v1.SandboxNetwork{AllowInternetAccess: new(false)}})
		for _, script := range []string{fetch(publicAddresses[0]), fetch(publicAddresses[1]), "getent hosts site.example", reachResolver} {
			fails(t, d, sealed, script)
		}
		if metric(t, d, "coppice_pool_hits_total") != hits+1 {
			t.Error("its policy forfeited the pool")
		}
		patch(t, d, sealed, `{"network":{"allowInternetAccess":true}}`)
		must(t, d.WaitReady(t.Context(), sealed))
		prints(t, d, sealed, fetch("site.example")+" -4", "198.51.100.1")
	})

	t.Run("a flushed firewall stops all traffic, and is repaired", func(t *testing.T) {
		table := "coppice-" + installationOf(t, d).id
		resume := suspend(t, d)
		harness.Command(t.Context(), "nft", "delete", "table", "inet", table).Must(t)
		// The daemon is stopped, so the probe enters the sandbox's network by itself.
		enter := fmt.Sprintf("nsenter --net --target %d ", installationOf(t, d).processes()[sandbox.Status.Instance][0])
		for _, address := range []string{publicAddresses[0], publicAddresses[1], privateAddresses[0]} {
			if out, err := harness.Command(t.Context(), "sh", "-c", enter+fetch(address)+" --connect-timeout 0.5").Text(); err == nil || !strings.Contains(err.Error(), "curl: (28)") {
				t.Errorf("without rules, %s gave %q, %v", address, out, err)
			}
		}
		resume()
		awaitEvent(t, d, sandbox, "Repaired", "firewall rules")
		prints(t, d, sandbox, fetch(publicAddresses[0]), "198.51.100.1")
		fails(t, d, sandbox, fetch(privateAddresses[0]))
	})
}

func TestASubnetThatOverlapsTheHostsNetworkIsRefusedAndCutsNobodyOff(t *testing.T) {
	neighbour := harness.NewHost(t, harness.HostOptions{Addresses: []string{"10.78.200.10/24"}})
	neighbour.Serve(t, ":8080", tellSource)
	if _, err := harness.Start(t.Context(), harness.Options{}); err == nil {
		t.Fatal("it served")
	} else {
		contains(t, err.Error(), "overlaps 10.78.200.1/24", "--subnet")
	}
	// The shared daemon had that subnet before the host joined the network.
	contains(t, harness.Command(t.Context(), "sh", "-c", fetch("10.78.200.10")).Must(t), "10.78.200.1")
}

func TestSubnetsChangeOnlyWhileNoSandboxRuns(t *testing.T) {
	d := harness.New(t, harness.Options{})
	sandbox := inhabit(t, d, d.NewSandbox(t, v1.SandboxSpec{}))
	moved := []string{"--subnet", "10.99.0.0/16"}
	d.Flags = moved
	contains(t, fmt.Sprint(d.Restart(t.Context())), "start with --subnet 10.78.0.0/16")
	d.Flags = nil
	must(t, d.Restart(t.Context()))
	sandbox.requireUntouched(t, d)
	must(t, d.DeleteSandbox(t.Context(), sandbox.Sandbox))
	d.Flags = moved
	must(t, d.Restart(t.Context()))
	d.MustShell(t, d.NewSandbox(t, v1.SandboxSpec{}), strings.Replace(reachResolver, "10.78", "10.99", 1))
}
