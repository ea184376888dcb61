package cli

import (
	"strings"
	"testing"
)

func TestTheShimKeepsAShellsOptionsAndIsAddedOnce(t *testing.T) {
	const own = `--require "/a  b.js"`
	once := nodeOptions(own).value
	if twice := nodeOptions(once).value; twice != once || !strings.HasPrefix(once, own+" "+nodeShimOption) {
		t.Errorf("once: %s\ntwice: %s", once, twice)
	}
}
