package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

const (
	// Each anchor that is read, and each table that is searched, costs a run of pfctl.
	mostAnchors, mostTables = 32, 32

	logFile = "/var/log/pflog"
	// mostLogged bounds what is read of a log that a sandbox has flooded.
	mostLogged = 200_000
	flushWait  = 200 * time.Millisecond

	daemonRestores = "a running daemon restores this within seconds"
)

// Diagnose adds the links, rules, tables, states and logged packets.
func (n *Network) Diagnose(ctx context.Context, d *hostdriver.Diagnosis, q hostdriver.Question) {
	d.Note("reading the links", n.diagnoseLinks(ctx, d), "")
	// Checks says what to do about a pf that is not loaded.
	if _, err := n.pf.run(ctx, "-s", "Running"); absent(err) {
		return
	}
	logged, err := n.readLog(ctx, d, q.Since)
	d.Note("reading "+logFile, err, "")
	d.Note("reading the anchors", n.diagnoseAnchors(ctx, d, q, logged), "")
	d.Note("reading the main ruleset", n.diagnoseShared(ctx, d), "")
	d.Note("reading the tables", n.diagnoseTables(ctx, d, q.Address), "")
	d.Note("reading the states", n.diagnoseStates(ctx, d), "")
}

func (n *Network) idOfLink(name string) (hostdriver.ID, bool) {
	text, ours := strings.CutPrefix(name, n.linkName(""))
	id, valid := hostdriver.ParseID(text)
	return id, ours && valid
}

func (n *Network) diagnoseLinks(ctx context.Context, d *hostdriver.Diagnosis) error {
	out, err := n.host.Run(ctx, "", "netstat", "--libxo", "json", "-i", "-b", "-n", "-W")
	var links map[string]*hostdriver.LinkState
	if err == nil {
		links, err = parseInterfaces(out.Stdout)
	}
	for i := range d.Instances {
		instance := &d.Instances[i]
		name := n.linkName(instance.ID)
		if instance.Link = links[name]; instance.Link == nil {
			// Without its counters, a link is still not missing.
			if flags, err := n.host.InterfaceFlags(name); err == nil {
				instance.Link = &hostdriver.LinkState{Name: name, Up: flags&kernel.InterfaceUp != 0}
			}
		}
		// An unfinished link has no record, and no addresses.
		record, _ := os.ReadFile(filepath.Join(n.dir, string(instance.ID)))
		_ = json.Unmarshal(record, &instance.Addresses)
	}
	return err
}

// readLog returns the blocked packets on the installation's links.
func (n *Network) readLog(ctx context.Context, d *hostdriver.Diagnosis, since time.Time) ([]loggedPacket, error) {
	// Left alone, pflogd holds packets in its buffer for up to a minute.
	if _, err := n.host.Run(ctx, "", "pkill", "-ALRM", "-F", "/var/run/pflogd.pid", "-x", "pflogd"); err != nil {
		d.Note("pflogd", errors.New("it does not run, so refused packets are counted but not logged"), "sysrc pflog_enable=YES && service pflog start")
		return nil, nil
	}
	time.Sleep(flushWait)
	// With -q, nothing of a packet's payload is decoded.
	out, err := n.host.Run(ctx, "", "tcpdump", "-n", "-e", "-q", "-tt", "-c", strconv.Itoa(mostLogged), "-r", logFile)
	// pflogd may be in the middle of a packet.
	if kernel.Said(err, "truncated dump file") {
		err = nil
	}
	if strings.Count(out.Stdout, "\n") >= mostLogged {
		d.Note(logFile, fmt.Errorf("only its first %d packets were read, so the newest are missing", mostLogged), "newsyslog -F "+logFile)
	}
	var logged []loggedPacket
	for line := range strings.Lines(out.Stdout) {
		if packet, ok := parseLogged(line); ok && !packet.Last.Before(since) {
			if packet.Instance, ok = n.idOfLink(packet.link); ok {
				logged = append(logged, packet)
			}
		}
	}
	return logged, err
}

// diagnoseAnchors reads that of the instance in focus, then those with logged packets, whose rules give the reasons.
func (n *Network) diagnoseAnchors(ctx context.Context, d *hostdriver.Diagnosis, q hostdriver.Question, logged []loggedPacket) error {
	present, err := n.pf.anchors(ctx)
	if err != nil {
		return err
	}
	var wanted []hostdriver.ID
	want := func(id hostdriver.ID) {
		if len(wanted) < mostAnchors && present[n.anchor(id)] && !slices.Contains(wanted, id) {
			wanted = append(wanted, id)
		}
	}
	focus := d.Focus(q)
	want(focus)
	for _, packet := range slices.Backward(logged) {
		want(packet.Instance)
	}
	for _, instance := range d.Asked(q) {
		want(instance.ID)
	}
	anchors := map[hostdriver.ID][]shownRule{}
	for _, id := range wanted {
		rules, problem := n.pf.show(ctx, parentAnchor+"/"+n.anchor(id), "rules")
		anchors[id], err = rules, errors.Join(err, problem)
		// Its redirections or tables can keep a flushed anchor on the list.
		present[n.anchor(id)] = problem != nil || len(rules) > 0
		if id == focus {
			err = errors.Join(err, n.diagnoseFocus(ctx, d, id, rules))
		}
		for _, rule := range rules {
			if id == focus || focus == "" && rule.Packets > 0 {
				d.Rules = append(d.Rules, rule.Rule)
			}
			if closed, found := rule.destination(); found && rule.label() == hostdriver.RefusedPrivate && !slices.Contains(d.Closed, closed) {
				d.Closed = append(d.Closed, closed)
			}
		}
	}
	for _, instance := range d.Asked(q) {
		if instance.Link != nil && !present[n.anchor(instance.ID)] {
			d.Note("firewall", fmt.Errorf("the anchor of %s is missing, so it has no traffic", instance.ID), daemonRestores)
		}
	}
	for i := range d.Instances {
		noteAnchor(&d.Instances[i], anchors[d.Instances[i].ID])
	}
	for _, packet := range logged {
		d.Refusals = append(d.Refusals, packet.explained(anchors[packet.Instance]))
	}
	return err
}

// diagnoseFocus adds the redirections of a link that can have any, and the shared filter that it calls.
func (n *Network) diagnoseFocus(ctx context.Context, d *hostdriver.Diagnosis, id hostdriver.ID, rules []shownRule) (err error) {
	add := func(anchor, kind string) {
		shown, problem := n.pf.show(ctx, anchor, kind)
		for _, rule := range shown {
			d.Rules = append(d.Rules, rule.Rule)
		}
		err = errors.Join(err, problem)
	}
	if slices.ContainsFunc(rules, func(rule shownRule) bool { return rule.label() == proxiedLabel || rule.label() == publishedLabel }) {
		add(parentAnchor+"/"+n.anchor(id), "nat")
	}
	for _, rule := range rules {
		if call := ruleCall.FindStringSubmatch(rule.Text); call != nil {
			add(call[1], "nat")
			add(call[1], "rules")
		}
	}
	return err
}

// noteAnchor takes an instance's policy, and its room for connections, from its rules.
func noteAnchor(instance *hostdriver.InstanceState, rules []shownRule) {
	for _, rule := range rules {
		switch rule.label() {
		case hostdriver.RefusedNoInternet:
			instance.Sealed = true
		case outboundLabel:
			instance.Gauges = append(instance.Gauges, hostdriver.Gauge{Resource: hostdriver.ResourceStates, Used: rule.states, Limit: maxStates})
		}
	}
}

// show returns the "rules" or "nat" of an anchor, or of the main ruleset for "".
func (p pf) show(ctx context.Context, anchor, kind string) ([]shownRule, error) {
	place, args := "main", []string{"-v", "-s", kind}
	if anchor != "" {
		place, args = anchor, append([]string{"-a", anchor}, args...)
	}
	out, err := p.run(ctx, args...)
	return parseRules(place, out), err
}

// diagnoseShared reads the owner's rules too, since a sandbox's packets meet them on the uplink.
func (n *Network) diagnoseShared(ctx context.Context, d *hostdriver.Diagnosis) error {
	shared, sharedErr := n.pf.show(ctx, parentAnchor+"/"+string(n.config.Installation), "nat")
	if len(shared) == 0 && ctx.Err() == nil {
		d.Note("firewall", errors.Join(errors.New("the installation's anchor is missing, so sandboxes have no NAT and no DNS"), sharedErr), daemonRestores)
	}
	translations, translationsErr := n.pf.show(ctx, "", "nat")
	rules, rulesErr := n.pf.show(ctx, "", "rules")
	for _, rule := range slices.Concat(shared, translations, rules) {
		d.Rules = append(d.Rules, rule.Rule)
	}
	return errors.Join(translationsErr, rulesErr)
}

// diagnoseTables reads the owner's tables. Those of filters lie in anchors, and `coppice network explain` answers for them.
func (n *Network) diagnoseTables(ctx context.Context, d *hostdriver.Diagnosis, address netip.Addr) error {
	out, err := n.pf.run(ctx, "-v", "-v", "-s", "Tables")
	d.Tables = parseTables(out)
	for i := range d.Tables[:min(len(d.Tables), mostTables)] {
		if address.IsValid() {
			// It exits with 2 if the table lacks the address.
			_, missing := n.pf.run(ctx, "-t", d.Tables[i].Name, "-T", "test", address.String())
			d.Tables[i].HasAddress = missing == nil
		}
	}
	return err
}

// diagnoseStates joins a connection's two states: the one on the link, and the one on the uplink that NAT made.
func (n *Network) diagnoseStates(ctx context.Context, d *hostdriver.Diagnosis) error {
	out, statesErr := n.pf.run(ctx, "-s", "states")
	translated := map[hostdriver.Flow]netip.AddrPort{}
	var total int64
	for line := range strings.Lines(out) {
		link, c, ok := parseState(line)
		if !ok {
			continue
		}
		total++
		if id, ours := n.idOfLink(link); ours {
			c.Instance = id
			d.Connections = append(d.Connections, c)
		} else if c.Translated.IsValid() {
			translated[c.Flow] = c.Translated
		}
	}
	for i, c := range d.Connections {
		c.Instance = ""
		d.Connections[i].Translated = translated[c.Flow]
	}
	limits, limitsErr := n.pf.run(ctx, "-s", "memory")
	limit, _ := parseLimit(limits, "states")
	states := hostdriver.Gauge{Resource: hostdriver.ResourceStates, Used: total, Limit: limit}
	if d.Gauges = append(d.Gauges, states); states.Fullness() > 0.9 {
		d.Note("pf's states", errors.New("their table is nearly full, and then new connections are dropped"),
			fmt.Sprintf("put `set limit states %d` at the top of /etc/pf.conf, %s", 2*states.Limit, reload))
	}
	return errors.Join(statesErr, limitsErr)
}
