package network

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/hostdriver/resolver"
)

const (
	// enoughAnchors leaves the owner room beside one for each slot.
	enoughAnchors = hostdriver.MaxSlots + 512
	// enoughTableEntries is for a filter at each slot: "everywhere but the private ranges" takes about 200.
	enoughTableEntries = 2_000_000
)

var largeReceive = regexp.MustCompile(`[<,]LRO[,>]`)

// Checks looks at what the sandboxes' network needs, and changes nothing.
func Checks(ctx context.Context, host kernel.Kernel) []hostdriver.Check {
	firewall := pf{host}
	main, err := firewall.checkRuleset(ctx)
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
		hostdriver.NewCheck("pf's other rules", main.findConflict(), "bind it to an interface with `on`, or add `on ! "+Group+"`, "+reload).AsAdvice(),
		hostdriver.NewCheck("pf's state policy", main.findFloating(),
			"put `set state-policy if-bound` at the top of /etc/pf.conf, and your filter rules after Coppice's lines, "+reload).AsAdvice(),
		firewall.checkLimit(ctx, "pf's anchor limit", "anchors", enoughAnchors, "each sandbox needs one"),
		firewall.checkLimit(ctx, "pf's table limit", "table-entries", enoughTableEntries, "each different set of network rules needs about 200"),
		hostdriver.NewCheck("dummynet", checkDummynet(host), loadDummynet).AsAdvice(),
		hostdriver.NewCheck("pflog", checkLog(host), "sysrc pflog_enable=YES && service pflog start").AsAdvice(),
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

// checkLimit passes on a kernel that has no such limit.
func (p pf) checkLimit(ctx context.Context, check, name string, enough int64, why string) hostdriver.Check {
	out, err := p.run(ctx, "-s", "memory")
	if limit, found := parseLimit(out, name); found && limit < enough {
		err = fmt.Errorf("it is %d, and %s", limit, why)
	}
	return hostdriver.NewCheck(check, err, fmt.Sprintf("put `set limit %s %d` at the top of /etc/pf.conf, %s", name, enough, reload)).AsAdvice()
}

func checkLog(host kernel.Kernel) error {
	tap, err := host.Tap(logInterface, logSnap)
	if err != nil {
		return fmt.Errorf("%s cannot be read, so refused packets are counted but not logged: %w", logInterface, err)
	}
	return tap.Close()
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
