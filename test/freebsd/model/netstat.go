//go:build linux

package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
)

// netstat is intpr in usr.bin/netstat/if.c, as libxo writes it in JSON. An interface has a row for the link and one for
// each address, which counts only what the host itself sent or took.
func (h *Host) netstat(c *call, args []string) error {
	if len(args) < 2 || !slices.Equal(args[:2], []string{"--libxo", "json"}) {
		return c.notModelled()
	}
	given, args, err := c.getopt(args[2:], "46AaBbCcdF:f:ghI:ij:LlM:mN:nOoPp:Qq:RrSTsuWw:xz", "binW")
	if err != nil {
		return err
	}
	if len(args) > 0 || !given.has('i') || !given.has('b') || !given.has('n') || !given.has('W') {
		return c.notModelled()
	}
	links, err := redump(h.stack.LinkList)
	var rows []map[string]any
	for _, link := range links {
		name, counted := h.stack.nicOf(link).name, link.Attrs().Statistics
		flags, _ := flagsOf(link)
		rows = append(rows, map[string]any{
			"name": name, "flags": fmt.Sprintf("%#x", flags), "mtu": link.Attrs().MTU,
			"network": fmt.Sprintf("<Link#%d>", link.Attrs().Index), "address": link.Attrs().HardwareAddr.String(),
			"received-packets": counted.RxPackets, "received-errors": counted.RxErrors, "dropped-packets": counted.RxDropped,
			"received-bytes": counted.RxBytes, "sent-packets": counted.TxPackets, "send-errors": counted.TxErrors,
			"sent-bytes": counted.TxBytes, "collisions": counted.Collisions,
		})
		addresses, problem := h.stack.addresses(link, netlink.FAMILY_ALL)
		err = errors.Join(err, problem)
		for _, address := range addresses {
			rows = append(rows, map[string]any{
				"name": name, "flags": fmt.Sprintf("%#x", flags), "network": address.IPNet.String(), "address": address.IP.String(),
				"received-packets": 0, "received-bytes": 0, "sent-packets": 0, "sent-bytes": 0,
			})
		}
	}
	return errors.Join(err, json.NewEncoder(&c.stdout).Encode(map[string]any{"statistics": map[string]any{"interface": rows}}))
}
