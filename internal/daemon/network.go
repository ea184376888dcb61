package daemon

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/reconcilers"
)

// NetworkConfig holds the settings of what crosses sandboxes' boundaries, each named for its flag.
type NetworkConfig struct {
	DefaultEgress string
	OpenRanges    string
	PublishPorts  string
}

func (c Config) networkOptions() (reconcilers.NetworkOptions, error) {
	options := reconcilers.NetworkOptions{Subnets: []netip.Prefix{c.Subnet4, c.Subnet6}}
	var problems []error
	switch strings.ToLower(strings.TrimSpace(c.Network.DefaultEgress)) {
	case "", "allow":
	case "deny":
		options.DenyByDefault = true
	default:
		problems = append(problems, fmt.Errorf("--default-egress %q must be allow or deny", c.Network.DefaultEgress))
	}
	for _, text := range strings.FieldsFunc(c.Network.OpenRanges, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		opened, err := netpolicy.ParsePrefix(text)
		switch {
		case err != nil:
		case slices.ContainsFunc(options.Subnets, func(subnet netip.Prefix) bool { return subnet.Bits() <= opened.Bits() && subnet.Overlaps(opened) }):
			err = errors.New("holds only sandboxes, which a NetworkPolicy opens to each other by label")
		case !slices.ContainsFunc(netpolicy.PrivateRanges, opened.Overlaps):
			err = fmt.Errorf("is in none of the private ranges, %v, so this setting does not apply to it", netpolicy.PrivateRanges)
		}
		if options.Opened = append(options.Opened, opened); err != nil {
			problems = append(problems, fmt.Errorf("--open-ranges %q %w", text, err))
		}
	}
	if text := c.Network.PublishPorts; text != "" {
		var err error
		if options.PublishPorts, err = netpolicy.ParsePorts(text); err != nil {
			problems = append(problems, fmt.Errorf("--publish-ports %q %w", text, err))
		}
	}
	return options, errors.Join(problems...)
}
