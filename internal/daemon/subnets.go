package daemon

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"coppice.dev/coppice/hostdriver"
)

const subnetsFile = "subnets.json"

// recordedSubnets are the IPv4 and the IPv6 one that the daemon last served with. They are zero before its first start.
func recordedSubnets(hostDir string) (subnets [2]netip.Prefix) {
	text, _ := os.ReadFile(filepath.Join(hostDir, subnetsFile))
	_ = json.Unmarshal(text, &subnets)
	return subnets
}

// claimSubnets refuses subnets that would cut off running sandboxes or the host's own neighbours, and records the rest.
func claimSubnets(config hostdriver.Config, running int) error {
	before := recordedSubnets(config.Dir)
	wanted := [2]netip.Prefix{config.Subnet4, config.Subnet6}
	// A host that has since joined such a network must still be able to serve, if only to delete its sandboxes.
	if wanted == before {
		return nil
	}
	if before[0].IsValid() && running > 0 {
		return fmt.Errorf("sandboxes run in other subnets, and would lose their DNS: start with --subnet %s --subnet6 %s, "+
			"and delete them before you change those", before[0], before[1])
	}
	if err := checkNeighbours(wanted[:]); err != nil {
		return err
	}
	text, _ := json.Marshal(wanted)
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(config.Dir, subnetsFile), text, 0o600)
}

func checkNeighbours(subnets []netip.Prefix) error {
	links, err := net.Interfaces()
	for _, link := range links {
		if strings.HasPrefix(link.Name, hostdriver.LinkPrefix) {
			continue
		}
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			network, _ := netip.ParsePrefix(address.String())
			if i := slices.IndexFunc(subnets, network.Overlaps); i >= 0 {
				return fmt.Errorf("the sandboxes' subnet %s overlaps %s on %s: choose a free one with %s",
					subnets[i], network, link.Name, []string{"--subnet", "--subnet6"}[i])
			}
		}
	}
	return err
}
