//go:build linux

package freebsd

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
)

// TestPolicies has what is particular to pf and dummynet. The table in test/firewall has the rest.
func TestPolicies(t *testing.T) {
	l := newLinked(t)
	a, b, c := l.start(), l.start(), l.start()
	for _, story := range []struct {
		name string
		run  func(l *linked, t *testing.T, a, b, c *jailed)
	}{
		{"a change runs one pfctl however many links share it", (*linked).changesAreCheap},
		{"what is flushed stays closed until it is restored", (*linked).flushesAreRepaired},
		{"limits hold each way", (*linked).limitsHold},
		{"a limit is refused by name without dummynet", (*linked).limitsNeedDummynet},
		{"a host's port is published for one instance at a time", (*linked).portsAreClaimed},
		{"denials are counted without a tool, and without pflog", (*linked).denialsAreCheap},
		{"a forged reply does not enter a neighbour's translated flow", (*linked).natIsBound},
		{"the owner's redirection overrules ours, and leads no sandbox to the host", (*linked).foreignRedirectionsOpenNothing},
		{"a shared filter outlasts the driver, and goes with its last link", (*linked).filtersOutlastTheDriver},
		{"the anchors of the last release hold until they are replaced", (*linked).oldAnchorsHold},
	} {
		t.Run(story.name, func(t *testing.T) { story.run(l, t, a, b, c) })
		l.set(hostdriver.Policy{}, a, b, c)
	}
}

func (l *linked) changesAreCheap(t *testing.T, a, b, c *jailed) {
	for i, step := range []struct {
		allowed string
		links   []*jailed
		tools   string
	}{
		{public4, []*jailed{a}, "pfctl"},
		{other4, []*jailed{a}, "pfctl"},
		{other4, []*jailed{b}, "pfctl pfctl"},
		{other4, []*jailed{c}, "pfctl"},
		{other4, []*jailed{a, b, c}, ""},
		// The first link had the filter in its own anchor until now.
		{public4, []*jailed{c}, "pfctl pfctl"},
		{other4, []*jailed{a, b, c}, "pfctl"},
	} {
		if ran := l.tools.during(func() { l.set(allowing(step.allowed), step.links...) }); ran != step.tools {
			t.Errorf("step %d ran %q", i, ran)
		}
		a.reaches(t, step.allowed)
		step.links[0].isRefused(t, map[string]string{public4: other4, other4: public4}[step.allowed])
	}
	gone := hostdriver.Link{ID: hostdriver.NewID(), Policy: hostdriver.Policy{DenyAll: true}}
	if ran := l.tools.during(func() { must(t, l.SetPolicy(t.Context(), gone)) }); ran != "" {
		t.Errorf("a link that is gone ran %q", ran)
	}
}

func (l *linked) flushesAreRepaired(t *testing.T, a, b, c *jailed) {
	own := allowing(public4)
	own.Filter.ID, own.Download = strings.Repeat("f", 16), 1e9
	l.set(allowing(public4), a, b)
	l.set(own, c)
	filter := fmt.Sprintf("coppice/%s/%s", l.config.Installation, sharedID)
	for _, fault := range []struct {
		command string
		victim  *jailed
		lost    string
	}{
		{"pfctl -a " + filter + " -F rules", b, public4},
		{"pfctl -a " + filter + " -F nat", b, public6},
		{"pfctl -a " + filter + " -F Tables", a, public4},
		{"pfctl -a " + l.anchorOf(a) + " -F nat", a, public6},
		{"pfctl -a " + l.anchorOf(c) + " -t coppice-passage-1 -T kill", c, public4},
		{fmt.Sprint("dnctl pipe delete ", 40001+2*c.Slot), c, public4},
	} {
		l.tool(strings.Fields(fault.command)...)
		fault.victim.isCutOff(t, fault.lost, other4)
		if repairs := l.repairs(); !strings.Contains(repairs, "were restored") {
			t.Errorf("after `%s` the repairs were %q", fault.command, repairs)
		}
		fault.victim.reaches(t, public4)
		fault.victim.isProxied(t)
	}
	if repairs := l.repairs(); repairs != "" {
		t.Errorf("at rest the repairs were %q", repairs)
	}
}

func (l *linked) limitsHold(t *testing.T, a, _, _ *jailed) {
	const rate, size = 4e6, 100_000
	// A pipe may start with a little credit. How much longer it takes is not this test's concern.
	limited := func(what string, transfer func() error) {
		t.Helper()
		began := time.Now()
		must(t, transfer())
		if took := time.Since(began); took.Seconds() < 0.8*size*8/rate {
			t.Errorf("%s took only %s", what, took)
		}
	}
	listener, err := l.outside.Listen("tcp", public4+":8")
	must(t, err)
	defer func() { _ = listener.Close() }()
	var near net.Conn
	unlimited := a.connect(t, public4)
	l.set(hostdriver.Policy{Upload: rate}, a)
	if err := echoes(unlimited, 1); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a flow from before the first limit, which has no pipes, gave %v", err)
	}
	must(t, a.do(func() (err error) { near, err = net.Dial("tcp", public4+":8"); return err }))
	far, err := listener.Accept()
	must(t, err)
	defer func() { _ = errors.Join(near.Close(), far.Close()) }()
	send := func(from, to net.Conn) func() error {
		return func() error {
			go func() { _, _ = from.Write(make([]byte, size)) }()
			_, err := io.ReadFull(to, make([]byte, size))
			return err
		}
	}
	must(t, errors.Join(near.SetDeadline(time.Now().Add(time.Minute)), far.SetDeadline(time.Now().Add(time.Minute))))
	limited("an upload", send(near, far))
	if ran := l.tools.during(func() { l.set(hostdriver.Policy{Download: rate}, a) }); ran != "dnctl dnctl" {
		t.Errorf("a change of limits ran %q", ran)
	}
	limited("a download", send(far, near))
	l.set(hostdriver.Policy{}, a)
	must(t, errors.Join(send(near, far)(), send(far, near)()))
	if pipes := l.tool("dnctl", "pipe", "list"); strings.Contains(pipes, "bit/s") {
		t.Errorf("without limits the pipes are\n%s", pipes)
	}
}

func (l *linked) limitsNeedDummynet(t *testing.T, a, b, _ *jailed) {
	const fix = "kldload -n dummynet"
	l.set(allowing(public4), a)
	l.set(hostdriver.Policy{Upload: 1e9}, b)
	refused := func(policy hostdriver.Policy, says string) {
		t.Helper()
		link := a.Link
		link.Policy = policy
		if err := l.SetPolicy(t.Context(), link); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v gave %v", policy, err)
		}
		a.reaches(t, public4)
		a.isRefused(t, other4)
	}
	refused(hostdriver.Policy{Download: 10e9}, "at most 2G")
	l.tool("kldunload", "dummynet")
	refused(hostdriver.Policy{Upload: 1e6}, fix)
	b.isCutOff(t, public4)
	if _, err := l.Maintain(t.Context()); err == nil || !strings.Contains(err.Error(), fix) {
		t.Errorf("the upkeep gave %v", err)
	}
	l.tool(strings.Fields(fix)...)
	l.repairs()
	b.reaches(t, public4)
}

func (l *linked) portsAreClaimed(t *testing.T, a, b, _ *jailed) {
	published := hostdriver.Policy{Published: []hostdriver.Publication{{Protocol: netpolicy.TCP, HostPort: 20080, Port: 80}}}
	l.set(published, a)
	l.set(allowing(public4), b)
	wanting := b.Link
	wanting.Policy, a.Policy = published, hostdriver.Policy{}
	if err := l.SetPolicy(t.Context(), wanting); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a port that is taken gave %v", err)
	}
	b.isRefused(t, other4)
	must(t, l.SetPolicy(t.Context(), wanting, a.Link))
	l.set(hostdriver.Policy{}, b)
	if claims, err := os.ReadDir("/var/run/coppice-ports"); len(claims) > 0 || err != nil {
		t.Errorf("the claims left are %v: %v", claims, err)
	}
}

func (l *linked) denialsAreCheap(t *testing.T, a, _, _ *jailed) {
	l.set(allowing(public4), a)
	refuseOne := func() hostdriver.Denials {
		var before, after map[hostdriver.ID]hostdriver.Denials
		var beforeErr, afterErr error
		ran := l.tools.during(func() {
			before, beforeErr = l.Denials(t.Context())
			a.isRefused(t, other4)
			after, afterErr = l.Denials(t.Context())
		})
		if must(t, errors.Join(beforeErr, afterErr)); ran != "" || after[a.ID].Packets <= before[a.ID].Packets {
			t.Fatalf("it ran %q, and went from %+v to %+v", ran, before[a.ID], after[a.ID])
		}
		return after[a.ID]
	}
	l.tool("kldunload", "pflog")
	refuseOne()
	l.tool("kldload", "pflog")
	l.repairs()
	recent := refuseOne().Recent
	if len(recent) == 0 || recent[len(recent)-1].Reason != hostdriver.RefusedPolicy || recent[len(recent)-1].To.String() != other4+":"+echoPort {
		t.Errorf("the sample is %+v", recent)
	}
	l.set(hostdriver.Policy{DenyAll: true}, a)
	if a.do(func() error { _, err := net.DialTimeout("tcp", "10.78.0.1:53", time.Minute); return err }) == nil {
		t.Error("the resolver was reached")
	}
	all, err := l.Denials(t.Context())
	if recent := all[a.ID].Recent; err != nil || len(recent) == 0 || recent[len(recent)-1].To.String() != "10.78.0.1:53" {
		t.Errorf("after a query the sample is %+v: %v", recent, err)
	}
}

func (l *linked) natIsBound(t *testing.T, a, b, _ *jailed) {
	far, err := l.outside.ListenPacket("udp4", public4+":9")
	must(t, err)
	var near net.Conn
	must(t, a.do(func() (err error) { near, err = net.Dial("udp4", public4+":9"); return err }))
	defer func() { _ = errors.Join(near.Close(), far.Close()) }()
	must(t, errors.Join(near.SetDeadline(time.Now().Add(time.Minute)), far.SetDeadline(time.Now().Add(time.Minute))))
	_, err = near.Write([]byte("hello"))
	must(t, err)
	packet := make([]byte, 16)
	_, translated, err := far.ReadFrom(packet)
	must(t, err)
	must(t, b.do(func() error {
		anySource := net.Dialer{LocalAddr: far.LocalAddr(), Control: func(_, _ string, conn syscall.RawConn) error {
			return conn.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
		}}
		forger, err := anySource.Dial("udp4", translated.String())
		if err != nil {
			return err
		}
		_, err = forger.Write([]byte("forged"))
		return errors.Join(err, forger.Close())
	}))
	// This comes after the forgery on the same link.
	b.reaches(t, public4)
	_, err = far.WriteTo([]byte("real"), translated)
	must(t, err)
	if size, err := near.Read(packet); string(packet[:size]) != "real" {
		t.Errorf("the first reply was %q: %v", packet[:size], err)
	}
}

func (l *linked) foreignRedirectionsOpenNothing(t *testing.T, a, _, _ *jailed) {
	listener, err := net.Listen("tcp", "127.0.0.1:5353")
	must(t, err)
	serveEach(t, listener, func(net.Conn) {})
	l.set(allowing(public4), a)
	const ours = `rdr-anchor "coppice/*"` + "\n"
	l.loadRuleset(strings.Replace(shippedRuleset(t), ours, ours+"rdr inet proto tcp to port 53 -> 127.0.0.1 port 5353\n", 1))
	defer l.loadRuleset(shippedRuleset(t))
	if err := a.do(func() error { _, err := net.DialTimeout("tcp", "10.78.0.1:53", time.Minute); return err }); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a query that is redirected to the host's own resolver gave %v", err)
	}
}

func (l *linked) filtersOutlastTheDriver(t *testing.T, a, b, _ *jailed) {
	l.set(allowing(public4), a, b)
	open := b.connect(t, public4)
	l.open()
	b.isProxied(t)
	must(t, echoes(open, 1))
	l.set(allowing(other4), a)
	if err := echoes(open, 1); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the flow of a link that the new driver had not been given gave %v", err)
	}
	l.set(hostdriver.Policy{}, a)
	b.reaches(t, other4)
	l.open()
	if l.set(hostdriver.Policy{}, b); l.holds(sharedID) {
		t.Errorf("its last link left %q", l.Inventory())
	}
}

func (l *linked) oldAnchorsHold(t *testing.T, a, b, _ *jailed) {
	template, err := os.ReadFile("testdata/released-anchor.conf")
	must(t, err)
	own := b.Slot.Address(subnet4).String()
	rules := strings.NewReplacer("LINK", "cp"+string(l.config.Installation[:5])+string(b.ID), "LABEL", strings.TrimPrefix(l.anchorOf(b), "coppice/"),
		"OWN4", own, "OWN6", b.Slot.Address(subnet6).String()).Replace(string(template))
	_, err = l.Run(t.Context(), rules, "pfctl", "-a", l.anchorOf(b), "-f", "-")
	must(t, err)
	var listener net.Listener
	must(t, b.do(func() (err error) { listener, err = net.Listen("tcp", ":"+echoPort); return err }))
	serveEach(t, listener, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	kept, cut := b.connect(t, public4), b.connect(t, other4)

	l.open()
	b.reaches(t, other4)
	b.isRefused(t, a.Slot.Address(subnet4).String())
	b.Policy = allowing(public4)
	a.Policy = allowing(own)
	a.Policy.Filter.ID = strings.Repeat("a", 16)
	must(t, l.SetPolicy(t.Context(), a.Link, b.Link))
	must(t, echoes(kept, 1))
	if err := echoes(cut, 1); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a forbidden flow that the old anchor had passed gave %v", err)
	}
	a.reaches(t, own)
}
