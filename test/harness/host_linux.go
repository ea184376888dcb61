package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const hostLink = "eth0"

var hostCount atomic.Int32

// HostOptions describes a test host.
type HostOptions struct {
	// Addresses are the host's, IPv4 or IPv6, such as "198.51.100.10/24". The
	// daemon's side of the link gets the first address of each subnet, 198.51.100.1.
	Addresses []string
	// DefaultRoute sends the daemon's side's other traffic to this host, as if it were the internet.
	DefaultRoute bool
}

// Host is another machine: a network namespace, joined to this one by a veth.
// Its default route leads here. It shares this namespace's files and processes.
type Host struct {
	// Link is the name of the veth's end on the daemon's side.
	Link      string
	namespace netns.NsHandle
}

// StartHost makes a test host.
func StartHost(options HostOptions) (*Host, error) {
	if err := Isolated(); err != nil {
		return nil, err
	}
	h := &Host{Link: fmt.Sprintf("testhost%d", hostCount.Add(1))}
	if err := onOwnThread(func() (err error) {
		h.namespace, err = netns.New()
		return err
	}); err != nil {
		return nil, err
	}
	if err := h.join(options); err != nil {
		return nil, errors.Join(fmt.Errorf("joining a test host: %w", err), h.Close())
	}
	return h, nil
}

// NewHost is StartHost for tests. The host is removed when the test ends.
func NewHost(t testing.TB, options HostOptions) *Host {
	t.Helper()
	h, err := StartHost(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	return h
}

func (h *Host) join(options HostOptions) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = h.Link, hostLink, netlink.NsFd(h.namespace)
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	var near, far []netip.Prefix
	for _, text := range options.Addresses {
		address, err := netip.ParsePrefix(text)
		if err != nil {
			return err
		}
		first := netip.PrefixFrom(address.Masked().Addr().Next(), address.Bits())
		if first == address || !address.Contains(first.Addr()) {
			return fmt.Errorf("%s leaves no first address for the daemon's side", address)
		}
		near, far = append(near, first), append(far, address)
	}
	if err := h.Do(func() error {
		return errors.Join(configureLink("lo", nil, nil), configureLink(hostLink, far, near))
	}); err != nil {
		return err
	}
	if !options.DefaultRoute {
		far = nil
	}
	if err := configureLink(h.Link, near, far); err != nil {
		return err
	}
	// The kernel notices a carrier up to a second late, and drops packets until then.
	return Poll(context.Background(), func() error {
		return errors.Join(carries(h.Link), h.Do(func() error { return carries(hostLink) }))
	})
}

// configureLink brings a link up, with a default route through the first gateway of each family.
func configureLink(name string, addresses, gateways []netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	// Duplicate address detection would hold IPv6 up for two seconds.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/accept_dad", []byte("0"), 0); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	for _, address := range addresses {
		subnet := &net.IPNet{IP: address.Addr().AsSlice(), Mask: net.CIDRMask(address.Bits(), address.Addr().BitLen())}
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("adding %s: %w", address, err)
		}
	}
	routed := map[bool]bool{}
	for _, gateway := range gateways {
		if is4 := gateway.Addr().Is4(); !routed[is4] {
			routed[is4] = true
			if err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.Addr().AsSlice()}); err != nil {
				return fmt.Errorf("adding a default route through %s: %w", gateway.Addr(), err)
			}
		}
	}
	return nil
}

func carries(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil && link.Attrs().OperState != netlink.OperUp {
		err = fmt.Errorf("%s is %s", name, link.Attrs().OperState)
	}
	return err
}

// Close removes the link, with its addresses and routes.
func (h *Host) Close() error {
	if h.Link == "" {
		return h.namespace.Close()
	}
	link, err := netlink.LinkByName(h.Link)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	return errors.Join(err, h.namespace.Close())
}

// onOwnThread lets f change its thread's network namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		original, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		err = f()
		// Go keeps the main thread even when it stays locked, and /proc/self/net follows that one.
		restoreErr := netns.Set(original)
		if restoreErr == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, restoreErr, original.Close())
	}()
	return <-done
}

// Do calls f on the host. Sockets that f opens stay there; goroutines that it starts run here.
func (h *Host) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(h.namespace); err != nil {
			return err
		}
		return f()
	})
}

// Listen is net.Listen on the host.
func (h *Host) Listen(network, address string) (listener net.Listener, err error) {
	err = h.Do(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// ListenPacket is net.ListenPacket on the host.
func (h *Host) ListenPacket(network, address string) (conn net.PacketConn, err error) {
	err = h.Do(func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	})
	return conn, err
}

// DialContext dials a numeric address from the host. It fits http.Transport.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Serve serves HTTP on the host until the test ends.
func (h *Host) Serve(t testing.TB, address string, handler http.Handler) {
	t.Helper()
	listener, err := h.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

// On makes a command run on the host, as in host.On(daemon.Node(ctx, "client.mjs")).
func (h *Host) On(cmd *Cmd) *Cmd {
	nsenter, err := exec.LookPath("nsenter")
	cmd.Args = append([]string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), h.namespace), "--", cmd.Path}, cmd.Args[1:]...)
	cmd.Path, cmd.Err = nsenter, errors.Join(cmd.Err, err)
	return cmd
}
