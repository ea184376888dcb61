//go:build linux

package network

import (
	"strconv"

	"coppice.dev/coppice/hostdriver"
)

const (
	// One sandbox gets this share of the host's connection table, within mostConnections: the kernel walks its list for each new one.
	connectionShare = 8
	mostConnections = 16384

	connectionTableSize = "/proc/sys/net/netfilter/nf_conntrack_max"
)

// probe tells whether the kernel has a phrase's modules. Its table lasts only within the transaction.
func probe(kernel *channel, tried phrase) error {
	t := &transaction{table: "probe-" + string(hostdriver.NewID())}
	t.addTable(0)
	t.addSet(linkSet(connectionsSet, 1))
	t.addChains(plain("probe", step(tried)))
	t.deleteTable()
	return kernel.commit(t)
}

// connectionLimit is 0 if the kernel cannot keep one.
func connectionLimit(kernel *channel) uint32 {
	if probe(kernel, hasMoreConnections(1)) != nil {
		return 0
	}
	size, err := strconv.ParseUint(setting(connectionTableSize), 10, 32)
	if err != nil || size < connectionShare {
		return mostConnections
	}
	return min(uint32(size)/connectionShare, mostConnections)
}
