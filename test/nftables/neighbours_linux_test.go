package nftables

import (
	"net/netip"
	"slices"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/network"
)

func (i *installation) doctor(name string) hostdriver.Check {
	checks := network.Checks(i.config)
	return checks[slices.IndexFunc(checks, func(check hostdriver.Check) bool { return check.Name == name })]
}

func (i *installation) requireNoConflict() {
	i.t.Helper()
	if problem := i.doctor("other firewalls").Problem; problem != "" {
		i.t.Errorf("after its fix doctor still says: %s", problem)
	}
}

func TestDoctorFindsAllThatThisKernelHas(t *testing.T) {
	i := newInstallation(t)
	for _, check := range network.Checks(i.config) {
		if check.Problem != "" {
			t.Errorf("%s: %v", check.Name, check.Problem)
		}
	}
	i.requireRepairs(0)
}

func TestDoctorNamesAFirewallThatDropsAndItsFixOpensNothingElse(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s := i.attachPublished()
	run(t, "nft", `table inet theirs {
		chain tail { reject; }
		chain in { type filter hook input priority 0; policy drop; ct state established accept; meta l4proto 58 accept; }
		chain through { type filter hook forward priority -10; ct state established accept; jump tail; }
	}`)
	defer run(t, "nft", "delete table inet theirs")
	s.leaksNothing(t, o, allowed)
	found := i.doctor("other firewalls")
	if found.Problem == "" {
		t.Fatal("doctor found no conflict")
	}
	requireText(t, found.Problem, "inet theirs in drops their DNS", "inet theirs through drops what sandboxes send and what they receive")

	run(t, "sh", "-ec", found.Fix)
	i.requireNoConflict()
	i.requireRepairs(0)
	s.hasUsualPolicy(t, o)
	s.isRefused(t, hostOwn)
	connect(t, s.Host, "udp", netip.AddrPortFrom(i.Nameserver(), 53))
	o.reachesPublishedEcho(t)
}

func TestDoctorNamesDockerAndUfwWithTheirOwnCommands(t *testing.T) {
	i := newInstallation(t)
	run(t, "nft", `table ip filter {
		chain DOCKER-USER { return; }
		chain FORWARD { type filter hook forward priority 0; policy drop; jump DOCKER-USER; oifname "docker0" accept; }
	}
	table ip6 filter {
		chain ufw6-user-input { }
		chain ufw6-not-local { fib daddr type local return; drop; }
		chain INPUT { type filter hook input priority 0; policy drop; jump ufw6-not-local; jump ufw6-user-input; }
	}`)
	defer run(t, "nft", "delete table ip filter; delete table ip6 filter")
	found := i.doctor("other firewalls")
	requireText(t, found.Problem, "FORWARD (Docker's)", "INPUT (ufw's)")
	requireText(t, found.Fix, "iptables -I FORWARD -i cp+ -j ACCEPT", "iptables -I FORWARD -o cp+ -j ACCEPT", "ufw allow in on cp+")
	run(t, "nft", `insert rule ip filter FORWARD iifname "cp*" counter accept; insert rule ip filter DOCKER-USER oifname "cp*" accept;
		add rule ip6 filter ufw6-user-input iifname "cp*" counter accept`)
	i.requireNoConflict()
}

func TestAPortThatAnotherTablePublishesOnTheHostStaysClosedToSandboxes(t *testing.T) {
	newOutside(t)
	s := newInstallation(t).attach(hostdriver.Policy{})
	run(t, "nft", `table ip nat { chain PREROUTING { type nat hook prerouting priority -100; fib daddr type local tcp dport 7 dnat to 198.51.100.10; }; }`)
	defer run(t, "nft", "delete table ip nat")
	s.isRefused(t, hostOwn)
}
