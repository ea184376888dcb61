package hostdriver

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// reservedAddresses are a subnet's own and its gateway's.
const reservedAddresses = 2

// subnetHostBits is the least that holds every slot beside the reserved addresses.
const subnetHostBits = 14

// CheckSubnet refuses a subnet that cannot hold every slot.
func CheckSubnet(subnet netip.Prefix) error {
	if subnet != subnet.Masked() {
		return fmt.Errorf("%s has host bits set: write %s", subnet, subnet.Masked())
	}
	if longest := subnet.Addr().BitLen() - subnetHostBits; subnet.Bits() > longest {
		return fmt.Errorf("%s is too small: use a /%d or a larger subnet", subnet, longest)
	}
	return nil
}

// Gateway is the host's address on every link in the subnet.
func Gateway(subnet netip.Prefix) netip.Addr {
	return subnet.Addr().Next()
}

// Address is the slot's address in the subnet.
func (s Slot) Address(subnet netip.Prefix) netip.Addr {
	bytes := subnet.Addr().AsSlice()
	low := bytes[len(bytes)-4:]
	binary.BigEndian.PutUint32(low, binary.BigEndian.Uint32(low)+uint32(s)+reservedAddresses)
	address, _ := netip.AddrFromSlice(bytes)
	return address
}
