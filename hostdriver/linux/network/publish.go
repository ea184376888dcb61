//go:build linux

package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
)

const (
	// The maps translate a connection's first packet. Every packet is looked up in publishedSet, so a removal cuts open flows.
	portsMap4, portsMap6 = "ports4", "ports6"
	publishedSet         = "published"
	publishChain         = "publish"

	// A link holds each of its host ports as an alternative name. The kernel lets only one link have
	// a name, whichever installation made it, and frees it with the link but not with a flush or the daemon.
	portNamePrefix = "coppice-port-"
)

func publicationSets() []nftables.Set {
	port := nftables.TypeInetService
	hostPort := nftables.MustConcatSetType(nftables.TypeInetProto, port)
	return []nftables.Set{
		{Name: portsMap4, KeyType: hostPort, IsMap: true, DataType: nftables.MustConcatSetType(nftables.TypeIPAddr, port)},
		{Name: portsMap6, KeyType: hostPort, IsMap: true, DataType: nftables.MustConcatSetType(nftables.TypeIP6Addr, port)},
		{Name: publishedSet, KeyType: nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeInetProto, port, port)},
	}
}

func portsMap(address netip.Addr) string {
	if address.Is4() {
		return portsMap4
	}
	return portsMap6
}

func publishingChain() chain {
	c := plain(publishChain)
	for _, loopback := range []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), only(netip.IPv6Loopback())} {
		address := loopback.Addr()
		c.rules = append(c.rules, step(destination(loopback), accept()), step(familyIs(familyOf(address)), say(
			meta(expr.MetaKeyL4PROTO), &expr.Payload{DestRegister: firstWord + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Lookup{SourceRegister: register, SetName: portsMap(address), IsDestRegSet: true, DestRegister: register},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyOf(address)), RegAddrMin: register, RegProtoMin: firstWord + uint32(address.BitLen()/32)},
		)))
	}
	return c
}

// passPublished makes the rules that act on packets of published flows. link is the key of the name of the sandbox's link.
func passPublished(name string, link expr.MetaKey, act phrase) (rules []namedRule) {
	const next = firstWord + unix.IFNAMSIZ/4
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		rules = append(rules, rule(name+" over "+protocolName(protocol), protocolIs(protocol),
			say(meta(link), &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: next}),
			tuple(unix.NFT_CT_PROTO_DST, original, next+1), tuple(unix.NFT_CT_PROTO_SRC, reply, next+2),
			say(&expr.Lookup{SourceRegister: register, SetName: publishedSet}), act))
	}
	return append(rules, step(isError(unix.NFPROTO_IPV4), act), step(isError(unix.NFPROTO_IPV6), act))
}

// exposure is one link's publications.
type exposure struct {
	link      string
	addresses []netip.Addr
	ports     []hostdriver.Publication
}

func protocolNumber(p hostdriver.Publication) byte {
	if p.Protocol == netpolicy.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// portField and the other parts of a key each fill whole registers.
func portField(port uint16) []byte { return append(portBytes(port), 0, 0) }

func hostPortKey(p hostdriver.Publication) []byte {
	return append([]byte{protocolNumber(p), 0, 0, 0}, portField(p.HostPort)...)
}

func linkKey(name string) []byte {
	return append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
}

func (e exposure) entry(p hostdriver.Publication) []byte {
	return element(slices.Concat(linkKey(e.link), hostPortKey(p), portField(p.Port)), nil)
}

func (e exposure) add(t *transaction) {
	for _, p := range e.ports {
		t.addElements(publishedSet, e.entry(p))
		for _, address := range e.addresses {
			t.addElements(portsMap(address), element(hostPortKey(p), mapsTo(append(address.AsSlice(), portField(p.Port)...))))
		}
	}
}

func (e exposure) remove(t *transaction) {
	for _, p := range e.ports {
		t.deleteElements(publishedSet, e.entry(p))
		for _, address := range e.addresses {
			t.deleteElements(portsMap(address), element(hostPortKey(p), nil))
		}
	}
}

func (e exposure) without(other exposure) exposure {
	e.ports = slices.DeleteFunc(slices.Clone(e.ports), func(p hostdriver.Publication) bool { return slices.Contains(other.ports, p) })
	return e
}

// expose replaces a link's publications in one transaction.
func (w *firewall) expose(wanted exposure) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.exposures[wanted.link]
	for _, p := range wanted.without(old).ports {
		// A link that is gone has lost its names, but keeps its rules until it is detached.
		for link, other := range w.exposures {
			if link != wanted.link && slices.ContainsFunc(other.ports, func(q hostdriver.Publication) bool { return q.Protocol == p.Protocol && q.HostPort == p.HostPort }) {
				return portTaken(p, "another sandbox publishes it")
			}
		}
	}
	err := w.change(func() error {
		t := w.begin()
		if slices.Equal(old.addresses, wanted.addresses) {
			old.without(wanted).remove(t)
		} else {
			old.remove(t)
		}
		if !w.rules.hasPublished {
			t.addChains(w.rules.leavingChain())
		}
		wanted.add(t)
		return w.kernel.commit(t)
	})
	if err != nil && (w.loaded || len(wanted.ports) > 0) {
		return fmt.Errorf("publishing ports: %w", err)
	}
	w.rules.hasPublished = true
	if w.exposures[wanted.link] = wanted; len(wanted.ports) == 0 {
		delete(w.exposures, wanted.link)
	}
	return nil
}

func portName(p hostdriver.Publication) string {
	return fmt.Sprintf("%s%s-%d", portNamePrefix, protocolName(protocolNumber(p)), p.HostPort)
}

func portTaken(p hostdriver.Publication, why string) error {
	return fmt.Errorf("host port %d/%s: %w: %s", p.HostPort, protocolName(protocolNumber(p)), unix.EADDRINUSE, why)
}

// publish holds a port's name from before its rules are there until after they are gone.
func (n *Network) publish(a *attachment, outside netlink.Link, addresses []netip.Addr, ports []hostdriver.Publication) error {
	held := outside.Attrs().AltNames
	if len(ports)+len(a.published)+len(held) == 0 {
		return nil
	}
	var names []string
	for _, p := range ports {
		name := portName(p)
		if p.Protocol != netpolicy.TCP && p.Protocol != netpolicy.UDP || p.HostPort == 0 || p.Port == 0 || slices.Contains(names, name) {
			return fmt.Errorf("the publication %+v needs TCP or UDP, a port, and a host port of its own", p)
		}
		if names = append(names, name); !slices.Contains(held, name) {
			if err := n.reserve(outside, p); err != nil {
				return err
			}
		}
	}
	wanted := exposure{outside.Attrs().Name, addresses, slices.Clone(ports)}
	if err := n.firewall.expose(wanted); err != nil {
		return err
	}
	added := wanted.without(exposure{ports: a.published}).ports
	a.published = wanted.ports
	for _, name := range held {
		if strings.HasPrefix(name, portNamePrefix) && !slices.Contains(names, name) {
			if err := n.host.LinkDelAltName(outside, name); err != nil {
				return fmt.Errorf("freeing %s: %w", name, err)
			}
		}
	}
	// A UDP client that keeps sending would keep its old state, and never be translated anew.
	var stale []uint16
	for _, p := range added {
		if p.Protocol == netpolicy.UDP {
			stale = append(stale, p.HostPort)
		}
	}
	if len(stale) == 0 {
		return nil
	}
	return n.states.remove(nil, stale)
}

// reserve keeps other installations off a port. The caller has bound it, which keeps the host's programs off.
func (n *Network) reserve(outside netlink.Link, p hostdriver.Publication) error {
	err := n.host.LinkAddAltName(outside, portName(p))
	if errors.Is(err, unix.EEXIST) {
		return portTaken(p, "another sandbox publishes it, perhaps of another installation")
	}
	return err
}

// adoptPublications adds an attachment for an instance that has publications but no link, so that the sweep finds it.
func (n *Network) adoptPublications(found map[hostdriver.ID]*attachment) error {
	entries, err := n.record.elements(publishedSet)
	exposures := map[string]exposure{}
	for _, entry := range entries {
		if len(entry.Key) != unix.IFNAMSIZ+12 {
			continue
		}
		name, rest := unix.ByteSliceToString(entry.Key[:unix.IFNAMSIZ]), entry.Key[unix.IFNAMSIZ:]
		id, ours := n.instanceOf(name)
		if !ours {
			continue
		}
		p := hostdriver.Publication{Protocol: netpolicy.TCP, HostPort: binary.BigEndian.Uint16(rest[4:]), Port: binary.BigEndian.Uint16(rest[8:])}
		if rest[0] == unix.IPPROTO_UDP {
			p.Protocol = netpolicy.UDP
		}
		if found[id] == nil {
			found[id] = &attachment{}
		}
		e, seen := exposures[name]
		if slot, leased := n.leases.Lookup(id); leased && !seen {
			if outside, err := n.find(id); err == nil {
				e.addresses = n.routed(outside, slot)
			}
		}
		e.link, e.ports = name, append(e.ports, p)
		exposures[name], found[id].published = e, e.ports
	}
	n.firewall.mu.Lock()
	defer n.firewall.mu.Unlock()
	n.firewall.exposures, n.firewall.rules.hasPublished = exposures, len(exposures) > 0
	return err
}

func hostAddresses() (map[netip.Addr]bool, error) {
	all, err := net.InterfaceAddrs()
	own := map[netip.Addr]bool{}
	for _, address := range all {
		own[addressOf(address.(*net.IPNet).IP)] = true
	}
	return own, err
}
