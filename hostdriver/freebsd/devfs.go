package freebsd

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// devfsRuleset is shared by all installations. A change to its rules needs a new number, as running jails keep the old.
const devfsRuleset = 7801

// visibleDevices leaves out zfs and fuse, which the stock ruleset for jails shows.
var visibleDevices = []string{"null", "zero", "full", "random", "urandom", "ptmx", "pts", "pts/*", "fd", "fd/*", "stdin", "stdout", "stderr"}

// devfsRules are written as devfs(8) shows them.
func devfsRules() []string {
	rules := []string{"100 hide"}
	for i, path := range visibleDevices {
		rules = append(rules, strconv.Itoa(200+100*i)+" path "+path+" unhide")
	}
	return rules
}

// missingDevfsRules returns those that a reboot or a crash has left the ruleset without.
func missingDevfsRules(ctx context.Context, host kernel.Kernel) ([]string, error) {
	shown, err := host.Run(ctx, "", "devfs", "rule", "-s", strconv.Itoa(devfsRuleset), "show")
	if err != nil {
		return nil, err
	}
	missing := devfsRules()
	for line := range strings.Lines(shown.Stdout) {
		at := slices.Index(missing, strings.TrimSpace(line))
		if at < 0 {
			return nil, fmt.Errorf("devfs ruleset %d has a rule that is not Coppice's, %q", devfsRuleset, strings.TrimSpace(line))
		}
		missing = slices.Delete(missing, at, at+1)
	}
	return missing, nil
}

// ensureDevfsRules only ever adds, because an empty ruleset would show every device to a jail that starts meanwhile.
func ensureDevfsRules(ctx context.Context, host kernel.Kernel) error {
	missing, err := missingDevfsRules(ctx, host)
	for _, rule := range missing {
		add := append([]string{"devfs", "rule", "-s", strconv.Itoa(devfsRuleset), "add"}, strings.Fields(rule)...)
		// Another installation may be adding it too.
		if _, err := host.Run(ctx, "", add...); err != nil && !kernel.Said(err, "File exists") {
			return err
		}
	}
	return err
}
