//go:build linux

package model_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/test/harness"
)

func TestPfctlRefusesWhatItsGrammarRefuses(t *testing.T) {
	h := newHost(t)
	for rules, message := range map[string]string{
		"pass quick in all":                              "stdin:1: syntax error",
		"pass inet on em0":                               "syntax error",
		"pass from ! { 10.0.0.1, 10.0.0.2 }":             "syntax error",
		"anchor a/*":                                     "syntax error",
		"pass on block":                                  "syntax error",
		"pass all\nnat on em0 all -> (em0)":              "stdin:2: Rules must be in order",
		"pass inet from fd00::1":                         "no valid combination",
		"pass to any port 53":                            "port only applies",
		"pass proto icmp6 icmp6-type neighbrsol":         "must indicate address family",
		"block all keep state":                           "keep state on block",
		"pass proto tcp to port 90:80":                   "invalid port range",
		"pass proto tcp to port 1:65536":                 "illegal port value",
		"pass all dnpipe (1, 2)":                         "without direction",
		"pass on sixteen-letters-":                       "interface name too long",
		`pass label "` + strings.Repeat("l", 64) + `"`:   "label too long",
		"rdr on em0 inet proto tcp from any -> fd00::53": "matching address family",
	} {
		h.refuses(rules+"\n", "pfctl -a a -f -", message)
	}
	h.refuses("", "pfctl -f - -a "+strings.Repeat("a", 64), "strlcpy")
	h.refuses("", "pfctl -a a -s Anchors", "Anchor does not exist")
	h.refuses("", "pfctl -d", "pf not enabled")
	h.holds()

	h.run("set limit anchors 2\n", "pfctl -f -")
	h.run("pass all\n", "pfctl -a a/1 -f -")
	h.refuses("", "pfctl -a a/2 -f -", "pfctl: pfctl_rules")
	h.run("", "pfctl -a a/1 -f -")
	h.run("pass all\n", "pfctl -a a/2 -f -")
	h.holds("anchor a/2")
}

func TestLoadsOfDifferentAnchorsSpoilEachOther(t *testing.T) {
	h := newHost(t)
	harness.Eventually(t, func() error {
		failures := make(chan error)
		for _, anchor := range []string{"a", "b"} {
			go func() {
				_, err := h.Run(t.Context(), "pass all", "pfctl", "-a", anchor, "-f", "-")
				failures <- err
			}()
		}
		if err := errors.Join(<-failures, <-failures); !kernel.Said(err, "DIOCADDRULE: Device busy") {
			return fmt.Errorf("two loads at once gave %v", err)
		}
		return nil
	})
}

func TestPfctlShowsRulesExpandedWithTheirDefaults(t *testing.T) {
	h := newHost(t)
	h.run(`up = "em0"
		nat on $up from 10.1.2.3/8 to any -> ($up)
		rdr on g proto udp to 10.0.0.1 port 53 tag t -> 127.0.0.1 port 5353
		block in to { 10.0.0.0/8, fd00::/8 }
		pass quick log keep state (if-bound, max 100) tagged t label "l"
		anchor "a/*"
	`, "pfctl -f -")
	const want = `nat on em0 inet from 10.0.0.0/8 to any -> (em0) round-robin
rdr on g inet proto udp from any to 10.0.0.1 port = domain tag t -> 127.0.0.1 port 5353
block drop in inet from any to 10.0.0.0/8
block drop in inet6 from any to fd00::/8
pass log quick all flags S/SA keep state (max 100, if-bound, adaptive.start 60, adaptive.end 120) label "l" tagged t
anchor "a/*" all
  a
`
	if got := h.run("", "pfctl -s nat") + h.run("", "pfctl -sr") + h.run("", "pfctl -s Anchors"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// echo serves each connection its peer's address, and then what it sends.
func echo(t *testing.T, listener net.Listener, err error) {
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = conn.Close() }()
				_, _ = fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}

func TestRulesHoldOnRealPacketsAndStatesOutliveThem(t *testing.T) {
	for _, family := range []struct{ name, near, far, nat, bits string }{
		{"inet", "192.0.2.10", "198.51.100.10", "198.51.100.1", "/24"},
		{"inet6", "2001:db8:1::10", "2001:db8:2::10", "2001:db8:2::1", "/64"},
	} {
		t.Run(family.name, func(t *testing.T) {
			near := harness.NewHost(t, harness.HostOptions{Addresses: []string{family.near + family.bits}})
			far := harness.NewHost(t, harness.HostOptions{Addresses: []string{family.far + family.bits}})
			h := newHost(t)
			target := net.JoinHostPort(family.far, "7")
			listener, err := far.Listen("tcp", target)
			echo(t, listener, err)
			seenAs := func(want string) net.Conn {
				t.Helper()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				conn, err := near.DialContext(ctx, "tcp", target)
				h.gives(err, nil)
				t.Cleanup(func() { _ = conn.Close() })
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				var peer string
				if _, err := fmt.Fscanln(conn, &peer); peer != want {
					t.Fatalf("seen as %q, %v, want %s", peer, err, want)
				}
				return conn
			}
			exchange := func(conn net.Conn) error {
				_, _ = conn.Write([]byte{1})
				_, err := conn.Read(make([]byte, 1))
				return err
			}
			refused := func() {
				t.Helper()
				_, err := near.DialContext(t.Context(), "tcp", target)
				h.gives(err, syscall.ECONNREFUSED)
			}
			h.run("", "sysctl net.inet.ip.forwarding=1 net.inet6.ip6.forwarding=1")
			h.run("", "ifconfig "+near.Link+" group inside")
			h.run(fmt.Sprintf("nat on %s %s all -> (%[1]s:0)\nblock return in on inside proto tcp\nanchor \"a/*\"\n", far.Link, family.name), "pfctl -f -")
			seenAs(family.near)

			h.run("", "pfctl -e")
			const pass = "pass in on inside proto tcp keep state (if-bound) label \"open\"\n"
			h.run(pass, "pfctl -a a -f -")
			h.run(pass, "pfctl -a a/too/deep -f -")
			refused()
			h.run(pass, "pfctl -a a/1 -f -")
			conn := seenAs(family.nat)
			if fields := strings.Fields(h.run("", "pfctl -a a/1 -s labels")); len(fields) != 9 || fields[4] == "0" || fields[6] == "0" || fields[8] != "1" {
				t.Errorf("the label's counters are %q", fields)
			}
			if shown := h.run("", "pfctl -a a/1 -v -s rules"); !strings.Contains(shown, "States: 1 ") {
				t.Errorf("the rule is shown as %s", shown)
			}

			h.run("", "pfctl -a a/1 -F rules")
			refused()
			h.gives(exchange(conn), nil)
			h.run("", "pfctl -k "+family.near)
			if states := h.run("", "pfctl -s states"); strings.Count(states, "\n") != 1 || !strings.HasPrefix(states, "all tcp "+family.nat) {
				t.Errorf("only the translated state should be left: %s", states)
			}
			if err := exchange(conn); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("a connection without its state gave %v", err)
			}
			h.run("", "pfctl -k nat -k "+family.near)
			if states := h.run("", "pfctl -s states"); states != "" {
				t.Errorf("states are left: %s", states)
			}
		})
	}
}
