//go:build linux

package network

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// restRatio is how many times longer than a walk took the next one waits.
const restRatio = 10

// stateRemover deletes the tracked connections of addresses, and of the host's UDP ports.
// The kernel walks its whole
// hash table for that, which takes milliseconds, so removals that come close together share a walk.
type stateRemover struct {
	host *netlink.Handle

	// walking is held from before a walk's rest until its end.
	walking  sync.Mutex
	restedAt time.Time

	mu   sync.Mutex
	next *walk
}

type walk struct {
	addresses map[netip.Addr]bool
	// udpPorts are at one of the addresses in host.
	udpPorts map[uint16]bool
	host     map[netip.Addr]bool
	done     bool
	err      error
}

func (r *stateRemover) remove(addresses []netip.Addr, udpPorts []uint16) error {
	r.mu.Lock()
	if r.next == nil {
		r.next = &walk{addresses: map[netip.Addr]bool{}, udpPorts: map[uint16]bool{}}
	}
	joined := r.next
	for _, address := range addresses {
		joined.addresses[address] = true
	}
	for _, port := range udpPorts {
		joined.udpPorts[port] = true
	}
	r.mu.Unlock()

	r.walking.Lock()
	defer r.walking.Unlock()
	if !joined.done {
		time.Sleep(time.Until(r.restedAt))
		r.mu.Lock()
		r.next = nil
		r.mu.Unlock()
		began := time.Now()
		joined.err = joined.run(r.host)
		joined.done, r.restedAt = true, time.Now().Add(min(restRatio*time.Since(began), time.Second/4))
	}
	return joined.err
}

func (w *walk) run(host *netlink.Handle) (err error) {
	families := map[int]bool{}
	for address := range w.addresses {
		families[nl.GetIPFamily(address.AsSlice())] = true
	}
	if len(w.udpPorts) > 0 {
		families[netlink.FAMILY_V4], families[netlink.FAMILY_V6] = true, true
		w.host, err = hostAddresses()
	}
	for family := range families {
		_, problem := retryDump(func() (uint, error) {
			return host.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(family), w)
		})
		err = errors.Join(err, problem)
	}
	return err
}

// MatchConntrackFlow selects the connections from and to the walk's addresses, published ones too, and those to its ports.
func (w *walk) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	to := addressOf(flow.Forward.DstIP)
	return w.addresses[addressOf(flow.Forward.SrcIP)] || w.addresses[to] || w.addresses[addressOf(flow.Reverse.SrcIP)] ||
		flow.Forward.Protocol == unix.IPPROTO_UDP && w.udpPorts[flow.Forward.DstPort] && w.host[to]
}
