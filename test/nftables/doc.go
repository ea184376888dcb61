// Package nftables tests what is particular to the Linux driver's network: repairs, upgrades, other
// firewalls and the kernel's limits. It is not offered to other programs.
package nftables
