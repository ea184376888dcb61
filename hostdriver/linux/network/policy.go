//go:build linux

package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// Link groups. Each filter has one between firstFilterGroup and lastFilterGroup, and a link in an unknown group reaches only DNS.
const (
	openGroup   = 0xc0c1
	sealedGroup = 0xc0c0

	firstFilterGroup = 0x10000000
	lastFilterGroup  = 0x7f000000
)

// unknownRate is that of a link which an earlier daemon made.
const unknownRate = -1

// attachment is the policy that the kernel has for an instance. Its lock is held through each change.
type attachment struct {
	sync.Mutex
	group            uint32
	filter           string
	upload, download int64
	published        []hostdriver.Publication
	// detached is set when it leaves Network.attachments.
	detached bool
}

func groupFor(policy hostdriver.Policy) uint32 {
	if policy.DenyAll || policy.Filter != nil {
		return sealedGroup
	}
	return openGroup
}

// adopt reads what an earlier daemon left, once.
func (n *Network) adopt() error {
	n.attaching.Lock()
	defer n.attaching.Unlock()
	if n.attachments != nil {
		return nil
	}
	links, err := n.links()
	if err != nil {
		return fmt.Errorf("reading the links: %w", err)
	}
	groups := map[uint32]int{}
	for _, link := range links {
		groups[link.Attrs().Group]++
	}
	filters, err := n.firewall.adopt(groups)
	if err != nil {
		return fmt.Errorf("reading the firewall: %w; run `coppice doctor`", err)
	}
	found := map[hostdriver.ID]*attachment{}
	for id, link := range links {
		group := link.Attrs().Group
		found[id] = &attachment{group: group, filter: filters[group], upload: unknownRate, download: unknownRate}
	}
	if err := n.adoptPublications(found); err != nil {
		return fmt.Errorf("reading the published ports: %w", err)
	}
	// The earlier daemon's may not have been tidied.
	n.attachments, n.detachments = found, detachmentsPerTidy
	return nil
}

// lock returns an instance's attachment, or nil if it has none and none is to be made.
func (n *Network) lock(id hostdriver.ID, create bool) *attachment {
	for {
		n.attaching.Lock()
		a := n.attachments[id]
		if a == nil && create {
			a = &attachment{}
			n.attachments[id] = a
		}
		n.attaching.Unlock()
		if a == nil {
			return nil
		}
		if a.Lock(); !a.detached {
			return a
		}
		a.Unlock()
	}
}

func (n *Network) attached() map[hostdriver.ID]*attachment {
	n.attaching.Lock()
	defer n.attaching.Unlock()
	return maps.Clone(n.attachments)
}

// SetPolicy goes on after an error, so that one link's does not hold up the others' policies.
func (n *Network) SetPolicy(_ context.Context, links ...hostdriver.Link) error {
	if err := n.adopt(); err != nil {
		return err
	}
	var problems []error
	var waiting []hostdriver.Link
	for _, link := range links {
		if err := n.setPolicy(link); errors.Is(err, unix.EADDRINUSE) {
			// A later link may give the port up.
			waiting = append(waiting, link)
		} else {
			problems = append(problems, err)
		}
	}
	for _, link := range waiting {
		problems = append(problems, n.setPolicy(link))
	}
	return errors.Join(problems...)
}

func (n *Network) setPolicy(link hostdriver.Link) error {
	a := n.lock(link.ID, false)
	if a == nil {
		return nil
	}
	defer a.Unlock()
	policy := link.Policy
	if a.upload == policy.Upload && a.download == policy.Download && slices.Equal(a.published, policy.Published) {
		switch {
		case policy.Filter == nil && a.group == groupFor(policy):
			return nil
		case policy.Filter != nil && a.filter == policy.Filter.ID:
			_, err := n.firewall.use(policy.Filter, 0)
			return err
		}
	}
	outside, err := n.find(link.ID)
	if err != nil {
		return ignore(err, hostdriver.ErrNotFound)
	}
	addresses := n.routed(outside, link.Slot)
	if err = n.apply(a, link, outside, addresses); err != nil {
		if _, findErr := n.find(link.ID); errors.Is(findErr, hostdriver.ErrNotFound) {
			return nil
		}
	}
	return err
}

// apply ends with the one step that cannot be undone, the change of filter.
func (n *Network) apply(a *attachment, link hostdriver.Link, outside netlink.Link, addresses []netip.Addr) error {
	policy, upload, download, published := link.Policy, a.upload, a.download, a.published
	err := n.shape(a, link.Stack, outside, policy.Upload, policy.Download)
	if err == nil {
		err = n.publish(a, outside, addresses, policy.Published)
	}
	if err == nil {
		err = n.setFilter(a, outside, policy)
	}
	if err == nil {
		return nil
	}
	if again, findErr := n.find(link.ID); findErr == nil {
		err = errors.Join(err, n.shape(a, link.Stack, again, upload, download), n.publish(a, again, addresses, published))
	}
	return err
}

// setFilter moves the link to another group, which the rules look up for every packet.
func (n *Network) setFilter(a *attachment, outside netlink.Link, policy hostdriver.Policy) (err error) {
	group, id := groupFor(policy), ""
	if policy.Filter != nil && !policy.DenyAll {
		id = policy.Filter.ID
		if group, err = n.firewall.use(policy.Filter, 1); err != nil {
			return err
		}
	}
	if group != outside.Attrs().Group {
		if err := n.host.LinkSetGroup(outside, int(group)); err != nil {
			n.firewall.release(id)
			return fmt.Errorf("changing a link's group: %w", err)
		}
	}
	n.firewall.release(a.filter)
	a.group, a.filter = group, id
	return nil
}

// forget removes the rules of an instance whose link is gone.
func (n *Network) forget(id hostdriver.ID, a *attachment) error {
	if len(a.published) > 0 {
		if err := n.firewall.expose(exposure{link: n.linkName(id)}); err != nil {
			return err
		}
	}
	n.firewall.release(a.filter)
	n.attaching.Lock()
	defer n.attaching.Unlock()
	a.detached = true
	delete(n.attachments, id)
	n.detachments++
	return nil
}
