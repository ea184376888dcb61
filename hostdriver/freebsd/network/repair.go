package network

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"coppice.dev/coppice/hostdriver"
)

// locked runs a change of the anchors.
func (n *Network) locked(change func() error) error {
	n.mu.RLock()
	defer n.mu.RUnlock()
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	return change()
}

// loadedAnchors also empties the log, so that it has room when nobody asks for denials.
func (n *Network) loadedAnchors() (map[hostdriver.ID]*loadedLink, map[string]*loadedFilter) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	n.readRefusals()
	return maps.Clone(n.links), maps.Clone(n.filters)
}

// restore loads again each anchor that is not as it was loaded, or every one if all is set.
// Looking takes no lock, so that it never holds up a start.
func (n *Network) restore(ctx context.Context, all bool) (restored bool, err error) {
	links, filters := n.loadedAnchors()
	mend := func(anchor string, loaded outline, current func() bool, load func() error) {
		intact, problem := n.direct.intact(anchor, loaded)
		if problem == nil && (all || !intact) {
			problem = n.locked(func() error {
				if !current() {
					return nil
				}
				restored = restored || !intact
				return load()
			})
		}
		err = errors.Join(err, problem)
	}
	for id, filter := range filters {
		mend(n.filterAnchor(id), filter.outline, func() bool { return n.filters[id] == filter }, func() error { return n.loadFilter(ctx, filter.Filter) })
	}
	for id, link := range links {
		mend(n.anchor(id), link.outline, func() bool { return n.links[id] == link }, func() error { return n.loadLink(ctx, link.Link, link.shares) })
	}
	return restored, errors.Join(err, n.locked(n.sweep))
}

// restorePipes makes again those that have been deleted. Meanwhile their links have no traffic.
func (n *Network) restorePipes(ctx context.Context) (restored bool, err error) {
	links := map[hostdriver.ID]*loadedLink{}
	n.rulesMu.Lock()
	for id := range n.holdings.holders[pipesHolding] {
		if link := n.links[id]; link != nil && limited(link.Policy) {
			links[id] = link
		}
	}
	n.rulesMu.Unlock()
	if len(links) == 0 {
		return false, nil
	}
	present, err := n.listPipes(ctx)
	if errors.Is(err, errNoDummynet) {
		return false, fmt.Errorf("%w, so sandboxes with one get no traffic: %s", err, loadDummynet)
	} else if err != nil {
		return false, err
	}
	for id, link := range links {
		if upload, download := pipesOf(link.Slot); present[upload] && present[download] {
			continue
		}
		err = errors.Join(err, n.locked(func() error {
			if n.links[id] != link {
				return nil
			}
			restored = true
			return n.configurePipes(ctx, link.Link)
		}))
	}
	return restored, err
}
