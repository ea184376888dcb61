// Package firewall is the one table of cases that judges both firewalls with real packets: nftables here,
// and the pf model from test/freebsd. It is not offered to other programs.
//
// The test process opens every socket itself, in the network stacks of real instances and of a test host.
// So it can send all that root in a sandbox could, and it sees where each message arrives.
package firewall
