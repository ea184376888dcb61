package network

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// routed is a host whose default route leads to an interface that is a member of bridge0.
type routed struct {
	kernel.Kernel
	name string
}

func (r routed) Run(_ context.Context, _ string, command ...string) (kernel.Output, error) {
	switch {
	case command[0] == "route":
		return kernel.Output{Stdout: "   route to: 0.0.0.0\n    gateway: 192.0.2.1\n        fib: 0\n  interface: " + r.name + "\n      flags: <UP,GATEWAY,DONE,STATIC>\n"}, nil
	case command[1] == "-a":
		return kernel.Output{Stdout: "bridge0: flags=1008843<UP,BROADCAST> metric 0 mtu 1400\n\tmember: " + r.name + " flags=143<LEARNING>\n"}, nil
	}
	return kernel.Output{Stdout: r.name + ": flags=1008843<UP,BROADCAST> metric 0 mtu 1400\n"}, nil
}

func TestAnUplinkInABridgeGetsNATOnBoth(t *testing.T) {
	found, err := findUplink(t.Context(), routed{name: "igb0.7"}, "-inet")
	rules := translation{subnet4: netip.MustParsePrefix("10.78.0.0/16"), uplink4: found}
	const want = "nat on igb0.7 inet from 10.78.0.0/16 to any tag coppice-nat -> (igb0.7:0)\nnat on bridge0 inet from 10.78.0.0/16 to any tag coppice-nat -> (igb0.7:0)\nrdr "
	if err != nil || !strings.HasPrefix(rules.draft().String(), want) || rules.linkMTU() != 1400 {
		t.Errorf("got %v, an MTU of %d and\n%s", err, rules.linkMTU(), rules.draft())
	}
}

// An interface's name is the only text in a rule that Coppice did not make itself.
func TestNoInterfaceNameCanAlterARuleOrACommand(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"em", "0", "-", ".", "_", " ", "\t", "\r", "{", "}", "(", ")", `"`, "#", "$x", ":", "!", ",", "\\", "é", "pass"}
	accepted := 0
	for range 2000 {
		var name string
		for range 1 + random.IntN(4) {
			name += pieces[random.IntN(len(pieces))]
		}
		found, err := findUplink(t.Context(), routed{name: name}, "-inet")
		if err != nil {
			continue
		}
		accepted++
		if found.name != name || name[0] == '-' || strings.ContainsAny(name, " \t\r{}()\"#$:!,\\é") {
			t.Fatalf("%q was taken, as %q", name, found.name)
		}
	}
	if accepted == 0 {
		t.Error("every name was refused")
	}
}
