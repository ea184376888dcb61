package hostdriver

import (
	"net/netip"
	"strings"
	"testing"
)

func TestEachSlotHasAnAddressOfItsOwnInTheSmallestSubnet(t *testing.T) {
	for _, text := range []string{"10.78.64.0/18", "fd00::4000/114"} {
		subnet := netip.MustParsePrefix(text)
		if err := CheckSubnet(subnet); err != nil {
			t.Fatal(err)
		}
		taken := map[netip.Addr]bool{subnet.Addr(): true, Gateway(subnet): true}
		for slot := range Slot(MaxSlots) {
			address := slot.Address(subnet)
			if taken[address] || !subnet.Contains(address) {
				t.Fatalf("slot %d of %s has %s", slot, subnet, address)
			}
			taken[address] = true
		}
	}
}

func TestAnUnusableSubnetIsRefusedWithItsFix(t *testing.T) {
	for text, fix := range map[string]string{"10.78.0.0/24": "/18", "10.78.0.1/16": "write 10.78.0.0/16"} {
		if err := CheckSubnet(netip.MustParsePrefix(text)); err == nil || !strings.Contains(err.Error(), fix) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
