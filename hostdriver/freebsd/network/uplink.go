package network

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

const (
	ethernetMTU = 1500
	// minMTU is the least that IPv6 works with.
	minMTU = 1280
)

var (
	// safeName is stricter than the kernel, which takes any bytes as an interface's name.
	safeName       = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,14}$`)
	routeInterface = regexp.MustCompile(`(?m)^\s*interface: (.*)$`)
	interfaceHead  = regexp.MustCompile(`^(\S+): flags=.* mtu (\d+)`)
)

// described is one interface in ifconfig's output.
type described struct {
	name, description string
	mtu               int
	members           []string
	// options are the offloads that are on.
	options string
}

func describe(ctx context.Context, host kernel.Kernel, args ...string) ([]described, error) {
	out, err := host.Run(ctx, "", append([]string{"ifconfig"}, args...)...)
	var all []described
	for line := range strings.Lines(out.Stdout) {
		if head := interfaceHead.FindStringSubmatch(line); head != nil {
			mtu, _ := strconv.Atoi(head[2])
			all = append(all, described{name: head[1], mtu: mtu})
		} else if options, found := strings.CutPrefix(line, "\toptions="); found && len(all) > 0 {
			all[len(all)-1].options = options
		} else if words := strings.Fields(line); len(all) > 0 && len(words) > 1 {
			switch last := &all[len(all)-1]; words[0] {
			case "description:":
				last.description = words[1]
			case "member:":
				last.members = append(last.members, words[1])
			}
		}
	}
	return all, err
}

// findUplink returns the zero value if the family, "-inet" or "-inet6", has no default route.
func findUplink(ctx context.Context, host kernel.Kernel, family string) (uplink, error) {
	out, err := host.Run(ctx, "", "route", "-n", "get", family, "default")
	match := routeInterface.FindStringSubmatch(out.Stdout)
	if match == nil {
		if kernel.Said(err, "not been found") || kernel.Said(err, "not in table") {
			err = nil
		}
		return uplink{}, err
	}
	// The stock configuration routes some of IPv6 to loopback, only to refuse it.
	if match[1] == "lo0" {
		return uplink{}, nil
	}
	found := uplink{name: match[1]}
	bridges, err := describe(ctx, host, "-a", "-g", "bridge")
	if err != nil {
		return uplink{}, err
	}
	for _, bridge := range bridges {
		for _, member := range bridge.members {
			if member == found.name {
				found.bridge = bridge.name
			}
		}
	}
	for _, name := range []string{found.name, found.bridge} {
		if name != "" && !safeName.MatchString(name) {
			return uplink{}, fmt.Errorf("the uplink %q cannot be named in a pf rule: rename it", name)
		}
	}
	own, err := describe(ctx, host, found.name)
	if len(own) > 0 {
		found.mtu = own[0].mtu
	}
	return found, err
}

// linkMTU is the most that fits through every uplink.
func (t translation) linkMTU() int {
	mtu := ethernetMTU
	for _, uplink := range []uplink{t.uplink4, t.uplink6} {
		if uplink.mtu > 0 {
			mtu = min(mtu, uplink.mtu)
		}
	}
	return max(mtu, minMTU)
}

// forwardingSettings turns a host into a router that still learns its own IPv6 route from advertisements.
func forwardingSettings(ipv6 bool) []string {
	if ipv6 {
		return []string{"net.inet.ip.forwarding", "net.inet6.ip6.rfc6204w3", "net.inet6.ip6.forwarding"}
	}
	return []string{"net.inet.ip.forwarding"}
}

func ensureForwarding(ctx context.Context, host kernel.Kernel, ipv6 bool) (changed bool, err error) {
	for _, name := range forwardingSettings(ipv6) {
		value, err := kernel.Number(host, name)
		if err == nil && value == 0 {
			changed = true
			_, err = host.Run(ctx, "", "sysctl", name+"=1")
		}
		if err != nil {
			return changed, err
		}
	}
	return changed, nil
}
