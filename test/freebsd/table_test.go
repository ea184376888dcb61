//go:build linux

package freebsd

import (
	"context"
	"errors"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/test/firewall"
)

// tableHost is purged when the test ends.
func tableHost(t *testing.T) firewall.Host {
	m := newMachine(t)
	t.Cleanup(func() {
		driver, err := openDriver(m.config, m.Host)
		must(t, err)
		must(t, errors.Join(driver.Purge(context.Background()), driver.Close()))
		if left := m.Inventory(); len(left) > 0 {
			t.Errorf("a purge left %q", left)
		}
	})
	return firewall.Host{Config: m.config, Image: m.image(), Open: func() (hostdriver.Driver, error) { return openDriver(m.config, m.Host) }}
}

func TestPfKeepsTheTable(t *testing.T) {
	firewall.Check(t, tableHost(t))
}
