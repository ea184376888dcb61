//go:build linux

package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/vishvananda/netlink"
)

// chains puts each direction's filter after its translation. The first chain is ip_input in
// sys/netinet/ip_input.c, which drops loopback addresses from the wire but lets pf redirect to them.
var chains = fmt.Sprintf(`table inet pf {
	chain wire {
		type filter hook prerouting priority raw
		iifname != "lo" ip saddr 127.0.0.0/8 drop
		iifname != "lo" ip daddr 127.0.0.0/8 drop
	}
	chain own { type filter hook output priority filter; ct state related meta mark set %d; }
	chain translate_in { type nat hook prerouting priority -100; }
	chain filter_in { type filter hook prerouting priority -90; }
	chain rules_in { }
	chain translate_out { type nat hook postrouting priority 100; }
	chain filter_out { type filter hook postrouting priority 110; }
	chain rules_out { }
}
`, ownReply)

func nft(input string, args ...string) ([]byte, error) {
	cmd := exec.Command("nft", args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("the model's nft failed: %w: %s", err, output)
	}
	return output, nil
}

func (f *firewall) install() error {
	_, err := nft("create table inet pf\n"+chains, "-f", "-")
	return errors.Join(err, setLinux("ipv4/conf/all/route_localnet", 1), setLinux("ipv4/conf/all/rp_filter", 0), setLinux("ipv4/conf/default/rp_filter", 0))
}

func (f *firewall) uninstall() error {
	_, err := nft("", "delete table inet pf")
	return errors.Join(err, netlink.ConntrackTableFlush(netlink.ConntrackTable), setLinux("ipv4/conf/all/route_localnet", 0))
}

// sync replaces the rules in one transaction. Named counters last through that.
func (f *firewall) sync() error {
	script, counters, err := f.compile()
	if err != nil || script == f.script {
		return err
	}
	var prelude strings.Builder
	for _, h := range hooks {
		fmt.Fprintf(&prelude, "flush chain inet pf translate_%[1]s\nflush chain inet pf filter_%[1]s\nflush chain inet pf rules_%[1]s\n", h.direction)
	}
	for name := range f.counters {
		if !counters[name] {
			fmt.Fprintln(&prelude, "delete counter inet pf", name)
		}
	}
	for name := range counters {
		if !f.counters[name] {
			fmt.Fprintln(&prelude, "add counter inet pf", name)
		}
	}
	if _, err := nft(prelude.String()+script, "-f", "-"); err != nil {
		return err
	}
	f.script, f.counters = script, counters
	return nil
}

type counter struct {
	Name           string
	Packets, Bytes uint64
}

func readCounters() (map[string]counter, error) {
	output, err := nft("", "-j", "list counters table inet pf")
	if err != nil {
		return nil, err
	}
	var listed struct{ Nftables []struct{ Counter counter } }
	err = json.Unmarshal(output, &listed)
	counters := map[string]counter{}
	for _, item := range listed.Nftables {
		counters[item.Counter.Name] = item.Counter
	}
	return counters, err
}
