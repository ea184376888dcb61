package firewall

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/envd"
	"coppice.dev/coppice/test/harness"
)

// Host is an installation without instances, on a machine without a default route.
type Host struct {
	Config hostdriver.Config
	Open   func() (hostdriver.Driver, error)
	// Image is its built base.
	Image string
	// ReachesOwnPublications is whether the host's own connections to a published port are sent on. pf cannot do that.
	ReachesOwnPublications bool
}

// places are the test host's addresses.
var places = map[string]string{
	"site":   "198.51.100.10/24 2001:db8:1::a/64",
	"before": "198.51.100.15/24 2001:db8:1::f/64", "first": "198.51.100.16/24 2001:db8:1::10/64",
	"last": "198.51.100.31/24 2001:db8:1::1f/64", "after": "198.51.100.32/24 2001:db8:1::20/64",
	"far": "203.0.113.10/24 2001:db8:2::a/64",
	"low": "198.18.0.2/16 2001:db8:18::2/64", "between": "198.18.7.209/16 2001:db8:18::7d1/64", "high": "198.18.15.160/16 2001:db8:18::fa0/64",

	"office": "10.1.0.10/24 fd00:1::a/64", "lab": "10.2.0.10/24 fd00:2::a/64",
	"branch": "172.16.1.10/24", "home": "192.168.1.10/24", "carrier": "100.64.1.10/24", "linklocal": "169.254.7.10/24",
}

// hostPlaces are some of the addresses that the daemon's side gets, beside "gateway".
var hostPlaces = map[string]string{"host": "198.51.100.1 2001:db8:1::1", "officehost": "10.1.0.1 fd00:1::1", "loopback": "127.0.0.1 ::1"}

// world is a driver with three instances, and a test host behind its default route.
type world struct {
	Host
	*ledger
	driver  hostdriver.Driver
	sockets hostdriver.Sockets
	subnets []netip.Prefix
	filters int

	host, outside *machine
	instances     map[string]*instance
	places        map[string][]netip.Addr
	owners        map[netip.Addr]*machine
}

type instance struct {
	*machine
	link hostdriver.Link
}

func newWorld(t *testing.T, host Host) *world {
	w := &world{
		Host: host, ledger: newLedger(), subnets: []netip.Prefix{host.Config.Subnet4, host.Config.Subnet6},
		instances: map[string]*instance{}, places: map[string][]netip.Addr{}, owners: map[netip.Addr]*machine{},
	}
	// The first addresses give the default routes.
	addresses := strings.Fields(places["site"])
	for name, text := range places {
		if name != "site" {
			addresses = append(addresses, strings.Fields(text)...)
		}
	}
	w.outside = w.newMachine(t, "the test host", harness.NewHost(t, harness.HostOptions{Addresses: addresses, DefaultRoute: true}).Do)
	w.host = w.newMachine(t, "the host", func(f func() error) error { return f() })
	for owner, names := range map[*machine]map[string]string{w.outside: places, w.host: hostPlaces} {
		for name, text := range names {
			for word := range strings.FieldsSeq(text) {
				address, _, _ := strings.Cut(word, "/")
				w.name(name, owner, netip.MustParseAddr(address))
			}
		}
	}
	w.connect(t)
	t.Cleanup(func() { harness.Must(t, w.driver.Close()) })
	w.name("gateway", w.host, w.driver.Network().Nameserver())
	for _, name := range []string{"self", "peer", "stranger"} {
		w.start(t, name)
	}
	return w
}

func (w *world) name(name string, owner *machine, addresses ...netip.Addr) {
	w.places[name] = append(w.places[name], addresses...)
	for _, address := range addresses {
		w.owners[address] = owner
	}
}

// connect opens the driver, and stands where the daemon's resolver and proxy would.
func (w *world) connect(t *testing.T) {
	var err error
	w.driver, err = w.Open()
	harness.Must(t, err)
	harness.Must(t, w.driver.Setup(t.Context()))
	_, err = w.driver.Network().Maintain(t.Context())
	harness.Must(t, err)
	w.sockets, err = w.driver.Network().Listen(t.Context())
	harness.Must(t, err)
	go w.servePackets(atResolver, w.sockets.DNSPackets)
	go w.serveStreams(atResolver, w.sockets.DNSStreams)
	go w.serveStreams(atProxy, w.sockets.Diverted)
}

func (w *world) start(t *testing.T, name string) {
	id := hostdriver.NewID()
	t.Cleanup(func() {
		ctx, d := context.Background(), w.driver
		harness.Must(t, errors.Join(d.Runtime().Destroy(ctx, id), d.Network().Detach(ctx, id), d.Storage().Destroy(ctx, id), d.Leases().Release(id)))
	})
	disk, err := w.driver.Storage().Create(t.Context(), id, w.Image, 16<<20)
	harness.Must(t, err)
	slot, err := w.driver.Leases().Acquire(id)
	harness.Must(t, err)
	running, err := w.driver.Runtime().Start(t.Context(), hostdriver.Spec{
		ID: id, Slot: slot, Disk: disk, Nameserver: w.driver.Network().Nameserver(),
		Limits: hostdriver.Limits{MilliCPU: 1000, Memory: 128 << 20, Processes: 64},
	})
	harness.Must(t, err)
	link := hostdriver.Link{ID: id, Slot: slot, Stack: running.Stack()}
	addresses, err := w.driver.Network().Attach(t.Context(), link)
	harness.Must(t, err)
	if len(addresses) != 2 {
		t.Fatalf("an instance has the addresses %v", addresses)
	}

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return running.Dial(ctx) }, DisableKeepAlives: true,
	}}
	var output strings.Builder
	_, err = envd.Run(t.Context(), client, "http://agent", envd.Command{Path: "bash", Args: []string{"-c", harness.StackScript}, Stdout: &output, Stderr: &output})
	harness.Must(t, err)
	stack, err := harness.EnterStack(output.String())
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, stack.Close()) })
	w.instances[name] = &instance{machine: w.newMachine(t, name, stack.Do), link: link}
	w.name(name, w.instances[name].machine, addresses...)
}

// policies are by instance.
type policies map[string]hostdriver.Policy

// set changes these in one call.
func (w *world) set(t *testing.T, changed policies) {
	t.Helper()
	var links []hostdriver.Link
	for name, policy := range changed {
		w.instances[name].link.Policy = policy
		links = append(links, w.instances[name].link)
	}
	harness.Must(t, w.driver.Network().SetPolicy(t.Context(), links...))
}

// setAll also takes the other instances' policies away.
func (w *world) setAll(t *testing.T, changed policies) {
	t.Helper()
	all := policies{}
	for name, i := range w.instances {
		if !i.link.Policy.Equal(changed[name]) {
			all[name] = changed[name]
		}
	}
	w.set(t, all)
}
