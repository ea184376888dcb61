package network

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/hostdriver/resolver"
)

// enoughAnchors leaves the owner room beside one for each slot.
const enoughAnchors = hostdriver.MaxSlots + 512

var (
	anchorLimit  = regexp.MustCompile(`(?m)^anchors\s+hard limit\s+(\d+)`)
	largeReceive = regexp.MustCompile(`[<,]LRO[,>]`)
)

// Checks looks at what the sandboxes' network needs, and changes nothing.
func Checks(ctx context.Context, host kernel.Kernel) []hostdriver.Check {
	firewall := pf{host}
	err := firewall.checkRuleset(ctx)
	ruleset := hostdriver.NewCheck("pf", err, "run `pfctl -s rules` to see what is wrong")
	if open, known := errors.AsType[*unfiltered](err); known {
		ruleset.Problem, ruleset.Fix = open.problem, open.fix
	}
	uplink4, uplinkErr := findUplink(ctx, host, "-inet")
	if uplinkErr == nil && uplink4.name == "" {
		uplinkErr = errors.New("there is no IPv4 default route, so sandboxes get no NAT")
	}
	uplink6, _ := findUplink(ctx, host, "-inet6")
	checks := []hostdriver.Check{
		ruleset,
		hostdriver.NewCheck("pf's anchor limit", firewall.checkAnchorLimit(ctx),
			fmt.Sprintf("put `set limit anchors %d` at the top of /etc/pf.conf, %s", enoughAnchors, reload)).AsAdvice(),
		hostdriver.NewCheck("uplink", uplinkErr, "sysrc defaultrouter=ADDRESS && service routing restart").AsAdvice(),
		hostdriver.NewCheck("uplink's offloads", checkOffloads(ctx, host, uplink4.name),
			fmt.Sprintf("ifconfig %s -lro, and add -lro to its line in /etc/rc.conf; if downloads still crawl on vtnet, -rxcsum too", uplink4.name)).AsAdvice(),
		resolver.Check(),
	}
	for _, name := range forwardingSettings(uplink6.name != "") {
		value, err := kernel.Number(host, name)
		if err == nil && value == 0 {
			err = errors.New("it is off, and serve will turn it on")
		}
		checks = append(checks, hostdriver.NewCheck(name, err, fmt.Sprintf("sysctl %s=1 && echo %[1]s=1 >>/etc/sysctl.conf", name)).AsAdvice())
	}
	return checks
}

// checkAnchorLimit passes on a kernel that has no such limit.
func (p pf) checkAnchorLimit(ctx context.Context) error {
	out, err := p.run(ctx, "-s", "memory")
	if match := anchorLimit.FindStringSubmatch(out); match != nil {
		if limit, _ := strconv.Atoi(match[1]); limit < enoughAnchors {
			return fmt.Errorf("it is %d, and each sandbox needs one", limit)
		}
	}
	return err
}

func checkOffloads(ctx context.Context, host kernel.Kernel, uplink string) error {
	if uplink == "" {
		return nil
	}
	found, err := describe(ctx, host, uplink)
	if len(found) > 0 && largeReceive.MatchString(found[0].options) {
		return errors.New("LRO is on, with which some drivers forward very slowly")
	}
	return err
}
