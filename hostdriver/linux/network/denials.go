//go:build linux

package network

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	recentRefusals = 64
	// detachmentsPerTidy spares a stop the transaction that would remove its count.
	detachmentsPerTidy = 1024
)

// recordReader reads the table's sets.
type recordReader struct {
	table *nftables.Table

	mu   sync.Mutex
	conn *nftables.Conn

	// sampling is held through Denials. The sample is as of these counts.
	sampling sync.Mutex
	counts   map[hostdriver.ID]uint64
	sample   map[hostdriver.ID][]hostdriver.Refusal
}

// elements finds none in a set that is missing.
func (r *recordReader) elements(set string) (_ []nftables.SetElement, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn == nil {
		if r.conn, err = nftables.New(nftables.AsLasting()); err != nil {
			return nil, err
		}
	}
	entries, err := r.conn.GetSetElements(&nftables.Set{Table: r.table, Name: set})
	if err == nil {
		return entries, nil
	}
	// The rest of an answer may wait in the socket.
	_ = r.conn.CloseLasting()
	r.conn = nil
	if isMissing(err) {
		return nil, nil
	}
	return nil, err
}

func (r *recordReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil {
		_ = r.conn.CloseLasting()
	}
}

// Denials reads one small set, and the record only when a count has changed.
func (n *Network) Denials(context.Context) (map[hostdriver.ID]hostdriver.Denials, error) {
	if err := n.adopt(); err != nil {
		return nil, err
	}
	r := &n.record
	r.sampling.Lock()
	defer r.sampling.Unlock()
	entries, err := r.elements(countsSet)
	if err != nil {
		return nil, fmt.Errorf("reading the counts of refused packets: %w", err)
	}
	counts, attached := map[hostdriver.ID]uint64{}, n.attached()
	for _, entry := range entries {
		if id, ours := n.instanceOf(unix.ByteSliceToString(entry.Key)); ours && attached[id] != nil && entry.Counter != nil {
			counts[id] = entry.Counter.Packets
		}
	}
	if !maps.Equal(counts, r.counts) {
		sample, err := n.sampleRefusals()
		if err != nil {
			return nil, fmt.Errorf("reading the record of refused packets: %w", err)
		}
		r.counts, r.sample = counts, sample
	}
	denials := make(map[hostdriver.ID]hostdriver.Denials, len(counts))
	for id, packets := range counts {
		recent := slices.DeleteFunc(slices.Clone(r.sample[id]), func(refusal hostdriver.Refusal) bool { return time.Since(refusal.Last) > recordLife })
		denials[id] = hostdriver.Denials{Packets: packets, Recent: recent}
	}
	return denials, nil
}

// sampleRefusals keeps each instance's latest, oldest first.
func (n *Network) sampleRefusals() (map[hostdriver.ID][]hostdriver.Refusal, error) {
	sample := map[hostdriver.ID][]hostdriver.Refusal{}
	for _, reason := range refusalReasons {
		if reason == hostdriver.RefusedInbound {
			continue
		}
		for _, family := range recordFamilies {
			refusals, _, err := n.readRefusals(reason, family)
			if err != nil {
				return nil, err
			}
			for _, refusal := range refusals {
				sample[refusal.Instance] = append(sample[refusal.Instance], refusal)
			}
		}
	}
	for id, refusals := range sample {
		slices.SortFunc(refusals, func(a, b hostdriver.Refusal) int { return a.Last.Compare(b.Last) })
		sample[id] = slices.Clone(refusals[max(len(refusals)-recentRefusals, 0):])
	}
	return sample, nil
}

// tidyCounts removes those of links that are gone, once there may be many.
func (n *Network) tidyCounts() {
	n.attaching.Lock()
	due := n.detachments >= detachmentsPerTidy
	if due {
		n.detachments = 0
	}
	n.attaching.Unlock()
	if !due {
		return
	}
	// What fails here is left to the next time.
	entries, _ := n.record.elements(countsSet)
	attached, gone := n.attached(), map[string][]byte{}
	for _, entry := range entries {
		if id, _ := n.instanceOf(unix.ByteSliceToString(entry.Key)); attached[id] == nil {
			gone[string(entry.Key)] = element(entry.Key, nil)
		}
	}
	w := &n.firewall
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.begin()
	t.deleteElements(countsSet, slices.Collect(maps.Values(gone))...)
	_ = w.kernel.commit(t)
}
