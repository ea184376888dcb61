//go:build full

package firewall

import "testing"

func TestNftablesAgreesWithRandomPolicies(t *testing.T) {
	CheckRandom(t, linuxHost(t), 5, 200)
}
