package nftables

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

var publishedEcho = []hostdriver.Publication{
	{Protocol: netpolicy.TCP, HostPort: 20007, Port: echoPort}, {Protocol: netpolicy.UDP, HostPort: 20007, Port: echoPort},
}

func (o *outside) reachesPublishedEcho(t *testing.T) (flows []net.Conn) {
	t.Helper()
	for _, address := range hostOwn {
		for _, protocol := range []string{"tcp", "udp"} {
			flows = append(flows, connect(t, o.Host, protocol, netip.AddrPortFrom(address, 20007)))
		}
	}
	return flows
}

func (i *installation) attachPublished() *sandbox {
	policy := usualPolicy()
	policy.Published = publishedEcho
	s := i.attach(policy)
	serveEcho(i.t, s.Host, new(sync.Map), s.addresses)
	return s
}

func TestAnEditedFirewallFailsClosedAndIsRepairedWithEveryPolicy(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s, sealed := i.attachPublished(), i.attach(hostdriver.Policy{DenyAll: true})
	s.hasUsualPolicy(t, o)
	for _, edit := range []string{
		"flush ruleset", "flush table TABLE", "flush chain TABLE forward", "flush chain TABLE prerouting", "flush map TABLE passes",
		"insert rule TABLE forward accept", "add table TABLE { flags dormant; }", "flush chain TABLE FILTER", "flush set TABLE LIST",
	} {
		t.Log(edit)
		listed := run(t, "nft", "list", "table", "inet", i.table())
		run(t, "nft", strings.NewReplacer("TABLE", "inet "+i.table(),
			"FILTER", regexp.MustCompile(`pass-\w+-\d+`).FindString(listed), "LIST", regexp.MustCompile(`list-\w+-\d+`).FindString(listed)).Replace(edit))
		s.leaksNothing(t, o, forbidden)
		sealed.leaksNothing(t, o, allowed)
		i.requireRepairs(1)
		s.hasUsualPolicy(t, o)
		o.reachesPublishedEcho(t)
		i.requireRepairs(0)
	}
}

func TestAChangeOfPolicyRightAfterAFlushHolds(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s := i.attach(hostdriver.Policy{})
	run(t, "nft", "flush ruleset")
	must(t, i.set(s, usualPolicy()))
	s.hasUsualPolicy(t, o)
	i.requireRepairs(1)
}

func TestOtherTablesAndOurOwnChangesNeedNoRepair(t *testing.T) {
	newOutside(t)
	i, other := newInstallation(t), newInstallation(t)
	i.attach(usualPolicy())
	other.attach(usualPolicy())
	run(t, "nft", "add table inet filter; delete table inet filter; add table ip "+i.table()+"; delete table ip "+i.table())
	i.requireRepairs(0)
	other.requireRepairs(0)
}

func TestAFlushWhileNoDaemonRunsLetsNothingOutWhateverItsSource(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s := i.attach(hostdriver.Policy{})
	s.reaches(t, "udp", allowed)
	service, err := net.ListenPacket("udp6", ":7")
	must(t, err)
	defer func() { _ = service.Close() }()
	go echoPackets(service, &o.heard)
	must(t, i.Close())
	run(t, "nft", "flush ruleset")

	s.leaksNothing(t, o, slices.Concat(allowed, hostOwn[1:]))
	must(t, s.Do(func() error {
		// This needs no privilege.
		forger := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP("2001:db8:9::9")}, Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		}}
		link, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		for to, dialer := range map[string]net.Dialer{"[2001:db8:1::10]:7": forger, "[2001:db8:1::1]:7": forger, "[fe80::1%" + strconv.Itoa(link.Index) + "]:7": {}} {
			conn, err := dialer.Dial("udp6", to)
			if err != nil {
				return err
			}
			if _, err := conn.Write([]byte("unfiltered")); errors.Join(err, conn.Close()) != nil {
				return err
			}
		}
		return nil
	}))
	o.requireUnheard(t, "unfiltered")
}

func TestAFilterThatWasFlushedWhileNoDaemonRanPassesNothingUntilItIsGivenAgain(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s := i.attachPublished()
	must(t, i.Close())
	run(t, "nft", "flush ruleset")
	i.start()
	wide := hostdriver.Policy{Filter: &hostdriver.Filter{ID: "ffffffffffffffff", Passages: []netpolicy.Passage{passage(netpolicy.AllProtocols, forbidden)}}}
	i.attach(wide).reaches(t, "udp", forbidden)
	s.leaksNothing(t, o, slices.Concat(allowed, forbidden))
	must(t, i.set(s, s.link.Policy))
	s.hasUsualPolicy(t, o)
	o.reachesPublishedEcho(t)
}

func TestARestartKeepsFlowsAndPublicationsAndUndoesEditsMadeMeanwhile(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s := i.attachPublished()
	flows := append(s.reaches(t, "tcp udp", allowed), o.reachesPublishedEcho(t)...)
	must(t, i.Close())
	goOn(t, flows)
	s.isRefused(t, proxied)
	run(t, "nft", "insert rule inet "+i.table()+" forward accept; add chain inet "+i.table()+" stray")
	i.start()
	goOn(t, flows)
	s.hasUsualPolicy(t, o)
	o.reachesPublishedEcho(t)
	must(t, i.set(s, s.link.Policy))
	goOn(t, flows)

	must(t, i.Detach(t.Context(), s.link.ID))
	listed := run(t, "nft", "list", "table", "inet", i.table())
	if left := regexp.MustCompile(`stray|0123456789abcdef|20007`).FindAllString(listed, -1); len(left) > 0 {
		t.Errorf("%q are left in the table", left)
	}
	i.requireRepairs(0)

	must(t, i.Close())
	i.start()
	if counts := run(t, "nft", "list", "set", "inet", i.table(), "refused-counts"); strings.Contains(counts, string(s.link.ID)) {
		t.Errorf("the count of a link that is gone outlasts a start: %s", counts)
	}
}

func TestAProgramThatTakesAStoppedDaemonsPortGetsNoFlows(t *testing.T) {
	newOutside(t)
	i := newInstallation(t)
	s := i.attach(usualPolicy())
	port := i.sockets.Diverted.Addr().(*net.TCPAddr).Port
	must(t, i.Close())
	squatter, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	must(t, err)
	defer func() { _ = squatter.Close() }()
	s.isRefused(t, proxied[:1])
}

func TestAnUpgradeKeepsRunningSandboxesPoliciesAndFlows(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	open, sealed := i.attach(hostdriver.Policy{}), i.attach(hostdriver.Policy{DenyAll: true})
	must(t, i.Close())
	old, err := os.ReadFile("testdata/before-filters.nft")
	must(t, err)
	id := string(i.config.Installation)
	for _, s := range []*sandbox{open, sealed} {
		run(t, "tc", "qdisc", "delete", "dev", "cp"+id[:5]+string(s.link.ID), "ingress")
	}
	harness.Command(t.Context(), "nft", "--file", "-").Input("flush ruleset\n" + strings.NewReplacer("released", id, "cprelea", "cp"+id[:5]).Replace(string(old))).Must(t)
	flows := open.reaches(t, "tcp udp", allowed)
	cut := open.reaches(t, "tcp", forbidden)

	i.start()
	goOn(t, slices.Concat(flows, cut))
	sealed.isRefused(t, allowed)
	connect(t, open.Host, "udp", netip.AddrPortFrom(i.Nameserver(), 53))
	must(t, i.set(open, usualPolicy()))
	goOn(t, flows)
	open.hasUsualPolicy(t, o)
	for _, conn := range cut {
		if err := exchange(conn, "cut", patience); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("a flow from before the upgrade that is now forbidden gave %v", err)
		}
	}
}

func TestOnlyANewOrChangedFilterTakesATransaction(t *testing.T) {
	newOutside(t)
	i := newInstallation(t)
	i.attach(usualPolicy())
	generation := func() uint32 {
		request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
		request.AddData(&nl.Nfgenmsg{})
		replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
		must(t, err)
		return binary.BigEndian.Uint32(replies[0][nl.SizeofNfgenmsg+unix.NLA_HDRLEN:])
	}
	before := generation()
	s := i.attach(hostdriver.Policy{})
	s.isRefused(t, hostOwn)
	for _, policy := range []hostdriver.Policy{{DenyAll: true}, usualPolicy(), usualPolicy(), {}} {
		must(t, i.set(s, policy))
	}
	must(t, i.Detach(t.Context(), s.link.ID))
	i.requireRepairs(0)
	if after := generation(); after != before {
		t.Errorf("there were %d transactions", after-before)
	}
}
