package netpolicy

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// SetOf leaves out invalid prefixes, which ParsePrefix never returns.
func SetOf(prefixes ...netip.Prefix) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	return built(&builder)
}

func built(builder *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := builder.IPSet()
	return set
}

// Sets are never changed, so these return an argument where that is the answer. Building one sorts it.

func union(sets ...*netipx.IPSet) *netipx.IPSet {
	if sets = slices.DeleteFunc(slices.Clone(sets), isEmpty); len(sets) == 1 {
		return sets[0]
	}
	if slices.Contains(sets, Everywhere) {
		return Everywhere
	}
	var builder netipx.IPSetBuilder
	for _, set := range sets {
		builder.AddSet(set)
	}
	return built(&builder)
}

func without(set, removed *netipx.IPSet) *netipx.IPSet {
	switch {
	case isEmpty(removed), isEmpty(set):
		return set
	case removed == set, removed == Everywhere:
		return SetOf()
	}
	var builder netipx.IPSetBuilder
	builder.AddSet(set)
	builder.RemoveSet(removed)
	return built(&builder)
}

func isEmpty(set *netipx.IPSet) bool {
	return set.Equal(&netipx.IPSet{})
}
