//go:build linux && full

package freebsd

import (
	"testing"

	"coppice.dev/coppice/test/firewall"
)

func TestPfAgreesWithRandomPolicies(t *testing.T) {
	firewall.CheckRandom(t, tableHost(t), 5, 100)
}
