package reconcilers

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
)

// NoticePortMoved tells of a published port that could not keep its place on the host.
const NoticePortMoved = "PortMoved"

type hostPort struct {
	protocol string
	port     int32
}

func hostPortOf(published v1.PublishedPort) hostPort {
	return hostPort{published.Protocol, published.HostPort}
}

// portTable is the host's ports that sandboxes have. Claims hold the lasting record.
type portTable struct {
	// span is zero if no port may be published.
	span netpolicy.PortRange

	mu     sync.Mutex
	owners map[hostPort]types.UID
	// held has a bound socket for each, which keeps the host's services and other installations off it.
	held map[types.UID]map[hostPort]io.Closer
	// turn makes a freed port rest before its next owner.
	turn int32
}

var errPortTaken = errors.New("another sandbox has it")

// take needs mu.
func (t *portTable) take(uid types.UID, port hostPort) error {
	switch owner := t.owners[port]; {
	case port.port < int32(t.span.First) || port.port > int32(t.span.Last):
		return fmt.Errorf("it lies outside the daemon's --publish-ports %d-%d", t.span.First, t.span.Last)
	case owner == uid:
		return nil
	case owner != "":
		return errPortTaken
	}
	socket, err := holdPort(port.protocol == v1.ProtocolUDP, int(port.port))
	if err != nil {
		return fmt.Errorf("the host cannot spare it: %w", err)
	}
	if t.owners == nil {
		t.owners, t.held = map[hostPort]types.UID{}, map[types.UID]map[hostPort]io.Closer{}
	}
	if t.held[uid] == nil {
		t.held[uid] = map[hostPort]io.Closer{}
	}
	t.owners[port], t.held[uid][port] = uid, socket
	return nil
}

// restore takes again what a claim records. The sandbox's next pass deals with any port that has been lost.
func (t *portTable) restore(uid types.UID, published []v1.PublishedPort) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, port := range published {
		_ = t.take(uid, hostPortOf(port))
	}
}

func (t *portTable) keepOnly(uid types.UID, published []v1.PublishedPort) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for port, socket := range t.held[uid] {
		if !slices.ContainsFunc(published, func(kept v1.PublishedPort) bool { return hostPortOf(kept) == port }) {
			_ = socket.Close()
			delete(t.owners, port)
			delete(t.held[uid], port)
		}
	}
	if len(published) == 0 {
		delete(t.held, uid)
	}
}

func (t *portTable) close() {
	for uid := range t.held {
		t.keepOnly(uid, nil)
	}
}

// assign gives a host's port to each entry that can have one, and where it can the one that it had.
func (t *portTable) assign(uid types.UID, asked, had []v1.PublishedPort) (assigned []v1.PublishedPort, failure error) {
	if len(asked) == 0 {
		return nil, nil
	}
	if t.span.First == 0 {
		return nil, stalled(v1.ReasonPortUnavailable, "network.publish needs a range of the host's ports: start the daemon with --publish-ports, such as 20000-29999")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	assigned = slices.Clone(asked)
	for i := range assigned {
		assigned[i].Protocol = cmp.Or(assigned[i].Protocol, v1.ProtocolTCP)
	}
	for i := range assigned {
		entry := &assigned[i]
		var err error
		if asked[i].HostPort == 0 {
			entry.HostPort, err = t.choose(uid, *entry, assigned, had)
		} else if err = t.take(uid, hostPortOf(*entry)); err != nil {
			err = fmt.Errorf("hostPort %d is refused, since %w; leave it out to get a free one", entry.HostPort, err)
			entry.HostPort = 0
		}
		if err != nil && failure == nil {
			failure = &Failure{Reason: v1.ReasonPortUnavailable, Stalled: true, RetryAfter: fullHostRetry, Message: fmt.Sprintf("network.publish[%d]: %v", i, err)}
		}
	}
	return slices.DeleteFunc(assigned, func(entry v1.PublishedPort) bool { return entry.HostPort == 0 }), failure
}

// choose needs mu.
func (t *portTable) choose(uid types.UID, entry v1.PublishedPort, others, had []v1.PublishedPort) (int32, error) {
	among := func(list []v1.PublishedPort, port hostPort) bool {
		return slices.ContainsFunc(list, func(other v1.PublishedPort) bool { return hostPortOf(other) == port })
	}
	for _, before := range had {
		if port := hostPortOf(before); before.Port == entry.Port && before.Protocol == entry.Protocol && !among(others, port) && t.take(uid, port) == nil {
			return port.port, nil
		}
	}
	size := int32(t.span.Last-t.span.First) + 1
	for range size {
		port := hostPort{entry.Protocol, int32(t.span.First) + t.turn}
		if t.turn = (t.turn + 1) % size; t.owners[port] != "" || among(others, port) {
			continue
		}
		if err := t.take(uid, port); err == nil {
			return port.port, nil
		} else if !errors.Is(err, syscall.EADDRINUSE) {
			return 0, fmt.Errorf("no port can be chosen, since %w", err)
		}
	}
	return 0, fmt.Errorf("every %s port of the daemon's --publish-ports %d-%d is in use: delete a sandbox that has one, or widen the range", entry.Protocol, t.span.First, t.span.Last)
}

// assignPorts makes a claim's ports follow the spec as far as they can. It needs the work lock.
func (h *Host) assignPorts(s *sandbox, object *v1.Sandbox) error {
	had := s.claim.Published
	assigned, failure := h.ports.assign(s.claim.UID, object.Spec.Network.Publish, had)
	if slices.Equal(assigned, had) {
		return failure
	}
	if err := h.amendClaim(s, func(c *claim) { c.Published = assigned }); err != nil {
		return err
	}
	for _, now := range assigned {
		asked := slices.ContainsFunc(object.Spec.Network.Publish, func(port v1.PublishedPort) bool { return port.Port == now.Port && port.HostPort == now.HostPort })
		for _, before := range had {
			if !asked && before.Port == now.Port && before.Protocol == now.Protocol && before.HostPort != now.HostPort {
				h.notify(s, NoticePortMoved, fmt.Sprintf("its %s port %d is now published on %d, and no longer on %d", now.Protocol, now.Port, now.HostPort, before.HostPort))
			}
		}
	}
	return failure
}

// dropNewPorts reports whether there were any. The driver knows of ports that no socket holds, such as those
// of an installation whose daemon has stopped, and one of those must not cost a sandbox its other rules.
func (m *member) dropNewPorts(cause error) bool {
	kept := slices.DeleteFunc(slices.Clone(m.published), func(port hostdriver.Publication) bool { return !slices.Contains(m.link.Policy.Published, port) })
	if len(kept) == len(m.published) {
		return false
	}
	m.published, m.portsRefused = kept, cause
	return true
}

// giveUpPorts leaves a claim only those in force, so that the next try chooses others. It needs the work lock, except in a hand-over.
func (h *Host) giveUpPorts(s *sandbox, inForce []hostdriver.Publication, cause error) error {
	kept := slices.DeleteFunc(slices.Clone(s.claim.Published), func(port v1.PublishedPort) bool {
		return !slices.Contains(inForce, publications([]v1.PublishedPort{port})[0])
	})
	// A hand-over that fails removes the whole claim.
	if s.running != nil {
		if err := h.amendClaim(s, func(c *claim) { c.Published = kept }); err != nil {
			return err
		}
	}
	return &Failure{Reason: v1.ReasonPortUnavailable, RetryAfter: fullHostRetry, Message: "network.publish: " + cause.Error()}
}

func publications(published []v1.PublishedPort) (all []hostdriver.Publication) {
	for _, port := range published {
		protocol := netpolicy.TCP
		if port.Protocol == v1.ProtocolUDP {
			protocol = netpolicy.UDP
		}
		all = append(all, hostdriver.Publication{Protocol: protocol, HostPort: uint16(port.HostPort), Port: uint16(port.Port)})
	}
	return all
}
