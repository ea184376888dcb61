// Package resolver checks the host's own name servers, which answer sandboxes' queries.
// It is not offered to other programs.
package resolver

import (
	"errors"

	"github.com/miekg/dns"

	"coppice.dev/coppice/hostdriver"
)

const hostConfig = "/etc/resolv.conf"

// Check looks for a name server to forward to.
func Check() hostdriver.Check {
	config, err := dns.ClientConfigFromFile(hostConfig)
	if err == nil && len(config.Servers) == 0 {
		err = errors.New("the host has none, so sandboxes cannot look up names")
	}
	return hostdriver.NewCheck("name servers", err, "add a nameserver line to "+hostConfig).AsAdvice()
}
