//go:build linux

package model

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"strings"

	"github.com/vishvananda/netlink"
)

// chains puts each direction's filter after its translation. The first chain is ip_input in
// sys/netinet/ip_input.c, which drops loopback addresses from the wire but lets pf redirect to them.
// ip6_input in sys/netinet6/ip6_input.c checks the scope after pf, so there a redirection to ::1 is lost.
var chains = fmt.Sprintf(`table inet pf {
	chain wire {
		type filter hook prerouting priority raw
		iifname != "lo" ip saddr 127.0.0.0/8 drop
		iifname != "lo" ip daddr 127.0.0.0/8 drop
	}
	chain own { type filter hook output priority filter; ct state related meta mark set %d; }
	chain translate_in { type nat hook prerouting priority -100; }
	chain scope { type filter hook prerouting priority -95; iifname != "lo" ip6 daddr ::1 drop; }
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

const partPrefix = "part_"

// program has the rules of each of the fixed chains.
type program map[string][]*part

// part is a run of rules that tend to change together.
type part struct {
	name  string
	rules strings.Builder
}

func (p program) add(chain, name, rule string) {
	if parts := p[chain]; len(parts) == 0 || parts[len(parts)-1].name != name {
		p[chain] = append(parts, &part{name: name})
	}
	p[chain][len(p[chain])-1].rules.WriteString(rule + "\n")
}

// chains gives each part a chain that is named for its rules, since nft takes its time over every rule that it is given.
func (p program) chains() map[string]string {
	all := map[string]string{}
	for chain, parts := range p {
		for _, part := range parts {
			name := fmt.Sprintf("%s%x", partPrefix, sha256.Sum256([]byte(chain+part.rules.String())))
			all[name] = part.rules.String()
			all[chain] += "jump " + name + "\n"
		}
	}
	return all
}

// sync replaces the chains that differ in one transaction. Named counters last through that.
func (f *firewall) sync() error {
	compiled, counters, err := f.compile()
	wanted := compiled.chains()
	if err != nil || maps.Equal(wanted, f.installed) {
		return err
	}
	var flushes, removals, additions, rules strings.Builder
	for name, old := range f.installed {
		if wanted[name] != old {
			fmt.Fprintln(&flushes, "flush chain inet pf", name)
		}
		if wanted[name] == "" && strings.HasPrefix(name, partPrefix) {
			fmt.Fprintln(&removals, "delete chain inet pf", name)
		}
	}
	for name := range f.counters {
		if !counters[name] {
			fmt.Fprintln(&removals, "delete counter inet pf", name)
		}
	}
	for name := range counters {
		if !f.counters[name] {
			fmt.Fprintln(&additions, "add counter inet pf", name)
		}
	}
	for name, text := range wanted {
		if text == f.installed[name] {
			continue
		}
		if strings.HasPrefix(name, partPrefix) {
			fmt.Fprintln(&additions, "add chain inet pf", name)
		}
		for rule := range strings.Lines(text) {
			fmt.Fprint(&rules, "add rule inet pf ", name, " ", rule)
		}
	}
	if _, err := nft(flushes.String()+removals.String()+additions.String()+rules.String(), "-f", "-"); err != nil {
		return err
	}
	f.installed, f.counters = wanted, counters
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
