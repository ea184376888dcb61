package network

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// scriptedHost answers commands that only read. Any other fails the test, and a system call panics.
type scriptedHost struct {
	kernel.Kernel
	t       *testing.T
	printed map[string]string
	failed  map[string]string
}

func (h scriptedHost) InterfaceFlags(string) (uint16, error) { return 0, kernel.ENXIO }

func (h scriptedHost) Run(_ context.Context, stdin string, command ...string) (kernel.Output, error) {
	line := strings.Join(command, " ")
	stdout, known := h.printed[line]
	if stderr, fails := h.failed[line]; fails {
		return kernel.Output{Stdout: stdout, Stderr: stderr}, &kernel.ExitError{Command: command, Status: 1, Stderr: stderr}
	}
	if !known || stdin != "" {
		h.t.Errorf("it ran `%s`", line)
	}
	return kernel.Output{Stdout: stdout}, nil
}

// counted is a rule as pfctl_print_rule_counters in sbin/pfctl/pfctl.c follows it.
func counted(rule string, packets, states int) string {
	return fmt.Sprintf("%s\n  [ Evaluations: %-8d  Packets: %-8d  Bytes: %-10d  States: %-6d]\n"+
		"  [ Source Nodes: 0      Limit: 0      NAT/RDR: 0      Route: 0      ]\n  [ Inserted: uid 0 pid 912 State Creations: 0     ]\n",
		rule, 123456789, packets, 60*packets, states)
}

const (
	flushLog = "pkill -ALRM -F /var/run/pflogd.pid -x pflogd"
	printLog = "tcpdump -n -e -q -tt -c 200000 -r /var/log/pflog"
)

// diagnosedHost has the instances openopen and sealseal of the installation abcdefgh.
func diagnosedHost(t *testing.T) scriptedHost {
	return scriptedHost{t: t, failed: map[string]string{
		printLog:                             "tcpdump: pcap_loop: truncated dump file; tried to read 112 captured bytes, only got 103\n",
		"pfctl -t friends -T test 10.1.0.10": "0/1 addresses match.\n",
	}, printed: map[string]string{
		"pfctl -s Running":                    "Enabled\n",
		"pfctl -a coppice -s Anchors":         "  coppice/abcdefgh\n  coppice/abcdefgh-openopen\n  coppice/abcdefgh-sealseal\n",
		"pfctl -s memory":                     "states        hard limit   100000\nsrc-nodes     hard limit    10000\n",
		"pfctl -t banned -T test 10.1.0.10":   "",
		"pfctl -v -s nat":                     counted(`nat-anchor "coppice/*" all`, 0, 0),
		"pfctl -v -s rules":                   counted(`anchor "coppice/*" all`, 9, 0) + counted("block drop quick on coppice all", 4, 0),
		"pfctl -a coppice/abcdefgh -v -s nat": counted("nat on em0 inet from 10.78.0.0/16 to any -> (em0:0)", 12, 1),
		"pfctl -a coppice/abcdefgh-openopen -v -s rules": counted(`block drop out log quick on cpabcdeopenopen all label "abcdefgh-openopen:inbound"`, 0, 0) +
			counted(`pass in quick on cpabcdeopenopen inet from any to 127.0.0.1 flags S/SA keep state (max 8192, if-bound, adaptive.start 4914, adaptive.end 9828) label "abcdefgh-openopen:dns" tagged coppice-dns`, 2, 1) +
			counted(`block return in log quick on cpabcdeopenopen inet from any to 10.0.0.0/8 label "abcdefgh-openopen:private"`, 3, 0) +
			counted(`block return in log quick on cpabcdeopenopen inet6 from any to fc00::/7 label "abcdefgh-openopen:private"`, 2, 0) +
			counted(`pass in quick on cpabcdeopenopen all flags S/SA keep state (max 8192, if-bound, adaptive.start 4914, adaptive.end 9828) label "abcdefgh-openopen:outbound"`, 12, 8000),
		"pfctl -a coppice/abcdefgh-sealseal -v -s rules": counted(`block drop out log quick on cpabcdesealseal all label "abcdefgh-sealseal:inbound"`, 0, 0) +
			counted(`block return in log quick on cpabcdesealseal all label "abcdefgh-sealseal:no-internet"`, 1, 0),
		// print_tstats in sbin/pfctl/pfctl_table.c.
		"pfctl -v -v -s Tables": "-pa-r--\tbanned\n\tAddresses:   31\n\tCleared:     Tue Nov 14 22:13:20 2023\n\tReferences:  [ Anchors: 0                  Rules: 1                  ]\n" +
			"\tIn/Block:    [ Packets: 0                  Bytes: 0                  ]\nc-a-r-C\tfriends\n\tAddresses:   2\n",
		// print_state in sbin/pfctl/pf_print_state.c.
		"pfctl -s states": `all tcp 192.0.2.1:22 <- 192.0.2.9:50000       ESTABLISHED:ESTABLISHED
cpabcdeopenopen tcp 198.51.100.7:443 <- 10.78.0.2:4000       ESTABLISHED:ESTABLISHED
all tcp 192.0.2.1:6001 (10.78.0.2:4000) -> 198.51.100.7:443       ESTABLISHED:ESTABLISHED
cpabcdeopenopen udp 127.0.0.1:5353 (10.78.0.1:53) <- 10.78.0.2:4001       SINGLE:MULTIPLE
cpabcdeopenopen ipv6-icmp 2001:db8::7[128] <- fd63::2[77]       NO_TRAFFIC:NO_TRAFFIC
cpabcdesealseal tcp fd63::1[4002] -> fd63::3[80]       SYN_SENT:CLOSED
cpotherinstance tcp 198.51.100.7:443 <- 10.78.0.9:4000       ESTABLISHED:ESTABLISHED
`,
		// intpr in usr.bin/netstat/if.c.
		"netstat --libxo json -i -b -n -W": `{"statistics": {"interface": [` +
			`{"name":"cpabcdeopenopen","flags":"0x1008843","mtu":1500,"network":"<Link#4>","address":"58:9c:fc:10:00:01","received-packets":10,"received-errors":1,` +
			`"dropped-packets":2,"received-bytes":1000,"sent-packets":20,"send-errors":3,"sent-bytes":2000,"collisions":0}, ` +
			`{"name":"cpabcdeopenopen","flags":"0x1008843","network":"10.78.0.1/32","address":"10.78.0.1","received-packets":1,"received-bytes":60,"sent-packets":0,"sent-bytes":0}]}}`,
		flushLog: "",
		// As tcpdump 4.99 prints headers of FreeBSD's layout at pflogd's default length. contrib/tcpdump/print-pflog.c adds the uid.
		printLog: `1699999999.000005 rule 1.abcdefgh-openop.2/0(match): block in on cpabcdeopenopen: 10.78.0.2.4000 > 10.9.9.9.8080: tcp 0
1700000000.000005 rule 1.abcdefgh-openop.2/0(match): block in on cpabcdeopenopen: 10.78.0.2.4000 > 10.1.0.10.8080: tcp 0
1700000001.000005 rule 1.abcdefgh-openop.2/0(match) [uid 0]: block in on cpabcdeopenopen: 10.78.0.2 > 10.1.0.10: ICMP echo request, id 1, seq 1, length 8
1700000002.000005 rule 1.abcdefgh-openop.3/0(match): block in on cpabcdeopenopen: fd63::2.4000 > fd00:1::10.8080:  [|tcp]
1700000003.000005 rule 1.abcdefgh-openop.3/0(match): block in on cpabcdeopenopen: fd63::2 > fd00:1::10: ICMP6, echo request [|icmp6]
1700000004.000005 rule 1.abcdefgh-sealse.1/0(match): block in on cpabcdesealseal: 10.78.0.3.4000 > 10.78.0.1.53: UDP, length 24
1700000005.000005 rule 1.abcdefgh-openop.1/0(match): block in on cpabcdeopenopen: fd63::2.4000 > 2001:db8::7.53:  [|udp]
1700000006.000005 rule 1.abcdefgh-openop.4/8(ip-option): block in on cpabcdeopenopen: 10.78.0.2 > 198.51.100.7:  ip-proto-99 4
1700000007.000005 rule 7/0(match): block in on em0: 192.0.2.9.4000 > 192.0.2.1.23: tcp 0
1700000008.000005 rule 8/0(match): pass in on cpabcdeopenopen: 10.78.0.2.4000 > 198.51.100.7.443: tcp 0
1700000009.000005 rule 1.abcdefgh-openop.2/0(match): block in on cpabcdeopenopen:  [|ip]
`,
	}}
}

func diagnoseScripted(t *testing.T, host scriptedHost, q hostdriver.Question) *hostdriver.Diagnosis {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "openopen"), []byte(`["10.78.0.2","fd63::2"]`), 0o600); err != nil {
		t.Fatal(err)
	}
	d := &hostdriver.Diagnosis{Instances: []hostdriver.InstanceState{{ID: "openopen"}, {ID: "sealseal"}}}
	q.Since = time.Unix(1700000000, 0)
	New(hostdriver.Config{Installation: "abcdefgh"}, host, nil, dir).Diagnose(t.Context(), d, q)
	return d
}

func requirePrinted[T any](t *testing.T, items []T, show func(T) string, want ...string) {
	t.Helper()
	var got []string
	for _, item := range items {
		got = append(got, show(item))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestADiagnosisReadsWhatFreeBSDsToolsPrint(t *testing.T) {
	d := diagnoseScripted(t, diagnosedHost(t), hostdriver.Question{Address: netip.MustParseAddr("10.1.0.10")})
	requirePrinted(t, d.Refusals, func(r hostdriver.Refusal) string { return fmt.Sprint(r.Last.Unix()%10, " ", r.Reason, " ", r.Flow) },
		"0 private {openopen tcp 10.78.0.2:0 10.1.0.10:8080}",
		"1 private {openopen icmp 10.78.0.2:0 10.1.0.10:0}",
		"2 private {openopen tcp [fd63::2]:0 [fd00:1::10]:8080}",
		"3 private {openopen icmp [fd63::2]:0 [fd00:1::10]:0}",
		"4 no-internet {sealseal udp 10.78.0.3:0 10.78.0.1:53}",
		"5 unknown {openopen udp [fd63::2]:0 [2001:db8::7]:53}",
		"6 ip-option {openopen other 10.78.0.2:0 198.51.100.7:0}")
	requirePrinted(t, d.Connections, func(c hostdriver.Connection) string { return fmt.Sprint(c) },
		"{{openopen tcp 10.78.0.2:4000 198.51.100.7:443} 192.0.2.1:6001 ESTABLISHED:ESTABLISHED}",
		"{{openopen udp 10.78.0.2:4001 10.78.0.1:53} invalid AddrPort SINGLE:MULTIPLE}",
		"{{openopen icmp [fd63::2]:0 [2001:db8::7]:0} invalid AddrPort NO_TRAFFIC:NO_TRAFFIC}",
		"{{sealseal tcp [fd63::1]:4002 [fd63::3]:80} invalid AddrPort SYN_SENT:CLOSED}")
	requirePrinted(t, d.Rules, func(r hostdriver.Rule) string {
		return fmt.Sprintf("%s %d %d %.10s", r.Place, r.Packets, r.Bytes, r.Text)
	},
		"coppice/abcdefgh-openopen 2 120 pass in qu", "coppice/abcdefgh-openopen 3 180 block retu", "coppice/abcdefgh-openopen 2 120 block retu",
		"coppice/abcdefgh-openopen 12 720 pass in qu", "coppice/abcdefgh-sealseal 1 60 block retu",
		"coppice/abcdefgh 12 720 nat on em0", "main 0 0 nat-anchor", `main 9 540 anchor "co`, "main 4 240 block drop")
	if got := fmt.Sprint(d.Tables, d.Closed, d.Gauges, d.Problems); got != "[{banned 31 true} {friends 2 false}] [10.0.0.0/8 fc00::/7] [{states 7 100000 0}] []" {
		t.Errorf("its tables, closed ranges, gauges and problems are %s", got)
	}
	want := []hostdriver.InstanceState{{
		ID: "openopen", Addresses: []netip.Addr{netip.MustParseAddr("10.78.0.2"), netip.MustParseAddr("fd63::2")},
		Link:   &hostdriver.LinkState{Name: "cpabcdeopenopen", Up: true, ReceivedPackets: 10, ReceivedBytes: 1000, SentPackets: 20, SentBytes: 2000, Errors: 4, Drops: 2},
		Gauges: []hostdriver.Gauge{{Resource: hostdriver.ResourceStates, Used: 8000, Limit: maxStates}},
	}, {ID: "sealseal", Sealed: true}}
	if !reflect.DeepEqual(d.Instances, want) {
		t.Errorf("the instances are %+v", d.Instances)
	}
}

func TestADiagnosisOfOneInstanceHasAllItsRulesAndNoOthers(t *testing.T) {
	d := diagnoseScripted(t, diagnosedHost(t), hostdriver.Question{Instance: "sealseal"})
	requirePrinted(t, d.Rules, func(r hostdriver.Rule) string { return r.Place },
		"coppice/abcdefgh-sealseal", "coppice/abcdefgh-sealseal", "coppice/abcdefgh", "main", "main", "main")
}

func TestADiagnosisNamesWhatIsMissingAndGoesOn(t *testing.T) {
	host := diagnosedHost(t)
	host.failed[flushLog] = "pkill: Cannot open pidfile `/var/run/pflogd.pid': No such file or directory\n"
	host.failed["pfctl -v -v -s Tables"] = "pfctl: Permission denied\n"
	host.printed["pfctl -a coppice -s Anchors"], host.printed["pfctl -a coppice/abcdefgh -v -s nat"] = "", ""
	host.printed["pfctl -s memory"] = "states        hard limit        7\n"
	d := diagnoseScripted(t, host, hostdriver.Question{})
	requirePrinted(t, d.Problems, func(c hostdriver.Check) string { return fmt.Sprintf("%s: %.26s: %.26s", c.Name, c.Problem, c.Fix) },
		"pflogd: it does not run, so refuse: sysrc pflog_enable=YES && ",
		"firewall: the anchor of openopen is : a running daemon restores ",
		"firewall: the installation's anchor : a running daemon restores ",
		"reading the tables: `pfctl -v -v -s Tables` ex: ",
		"pf's states: their table is nearly full: put `set limit states 14` ")
}
