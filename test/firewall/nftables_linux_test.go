package firewall

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux"
	"coppice.dev/coppice/test/harness"
)

func linuxHost(t *testing.T) Host {
	harness.Must(t, harness.Isolated())
	digest, root, err := harness.Base()
	harness.Must(t, err)
	config := hostdriver.Config{
		Installation: hostdriver.NewID(), Dir: t.TempDir(), ImageDir: t.TempDir(), GuestBinary: harness.Path("bin", "coppice-guest"),
		Subnet4: netip.MustParsePrefix("10.78.0.0/16"), Subnet6: netip.MustParsePrefix("fd63:6f70:7069::/64"),
	}
	harness.Must(t, os.Symlink(filepath.Dir(root), filepath.Join(config.ImageDir, strings.TrimPrefix(digest, "sha256:"))))
	t.Cleanup(func() {
		driver, err := linux.Open(config)
		harness.Must(t, err)
		harness.Must(t, errors.Join(driver.Purge(context.Background()), driver.Close()))
	})
	return Host{Config: config, Image: digest, ReachesOwnPublications: true, Open: func() (hostdriver.Driver, error) { return linux.Open(config) }}
}

func TestNftablesKeepsTheTable(t *testing.T) {
	Check(t, linuxHost(t))
}
