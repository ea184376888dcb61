package nftables

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

func TestAHostPortHasOneHolderAndARefusalLeavesTheOldPolicy(t *testing.T) {
	o, i, other := newOutside(t), newInstallation(t), newInstallation(t)
	holder, rival := other.attachPublished(), i.attach(usualPolicy())
	free := hostdriver.Publication{Protocol: netpolicy.TCP, HostPort: 20008, Port: echoPort}
	wanted := hostdriver.Policy{Published: []hostdriver.Publication{free, publishedEcho[1]}, Download: 1e6}
	must(t, other.Close())
	err := i.set(rival, wanted)
	if !errors.Is(err, unix.EADDRINUSE) {
		t.Fatalf("another installation's port gave %v", err)
	}
	requireText(t, err.Error(), "20007/udp", "another installation")
	rival.hasUsualPolicy(t, o)
	if queues := run(t, "tc", "qdisc"); strings.Contains(queues, "tbf") {
		t.Errorf("the refused policy's limit is left: %s", queues)
	}
	o.reachesPublishedEcho(t)

	other.start()
	// The refusal came after this port was reserved.
	must(t, other.set(holder, hostdriver.Policy{Published: wanted.Published}))
	must(t, other.Detach(t.Context(), holder.link.ID))
	must(t, i.set(rival, wanted))
}

func TestAPortMovesBetweenSandboxesInOneCallAndTakesItsUDPClientsAlong(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	first, second := i.attachPublished(), i.attach(hostdriver.Policy{})
	var heard sync.Map
	serveEcho(t, second.Host, &heard, second.addresses)
	for _, address := range hostOwn {
		client := connect(t, o.Host, "udp", netip.AddrPortFrom(address, 20007))
		defer func() {
			must(t, exchange(client, address.String(), patience))
			if _, moved := heard.Load(address.String()); !moved {
				t.Errorf("a client of %s stayed with the first sandbox", address)
			}
		}()
	}
	first.link.Policy, second.link.Policy = hostdriver.Policy{}, hostdriver.Policy{Published: publishedEcho}
	must(t, i.SetPolicy(t.Context(), second.link, first.link))
}

func TestRemovingAPublicationCutsTheHostsOwnFlowsToIt(t *testing.T) {
	newOutside(t)
	i := newInstallation(t)
	s := i.attach(hostdriver.Policy{Published: publishedEcho})
	inside := &outside{}
	serveEcho(t, s.Host, &inside.heard, s.addresses)
	host, err := harness.OpenStack("/proc/self/ns/net")
	must(t, err)
	defer func() { must(t, host.Close()) }()
	flows := []net.Conn{connect(t, host, "udp", netip.AddrPortFrom(hostOwn[0], 20007)), connect(t, host, "udp", netip.AddrPortFrom(hostOwn[1], 20007))}
	must(t, i.set(s, hostdriver.Policy{}))
	for _, conn := range flows {
		_ = exchange(conn, "cut", silence)
	}
	inside.requireUnheard(t, "cut")
}

func TestAPortIsPublishedOnAHostThatDidNotForward(t *testing.T) {
	o := newOutside(t)
	harness.NewHost(t, harness.HostOptions{Addresses: []string{"203.0.113.10/24"}})
	for _, setting := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding"} {
		must(t, os.WriteFile("/proc/sys/net/"+setting, []byte("0"), 0))
	}
	newInstallation(t).attachPublished()
	o.reachesPublishedEcho(t)
}
