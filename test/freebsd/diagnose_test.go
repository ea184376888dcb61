//go:build linux

package freebsd

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd"
	"coppice.dev/coppice/test/harness"
)

func TestDiagnoseShowsWhatTheKernelHasAndChangesNothing(t *testing.T) {
	const private4, private6 = "10.1.0.10", "fd00:1::10"
	outside := harness.NewHost(t, harness.HostOptions{Addresses: []string{public4 + "/24", public6 + "/64", private4 + "/24", private6 + "/64"}, DefaultRoute: true})
	outside.Serve(t, ":8080", http.NotFoundHandler())
	m := newMachine(t)
	m.loadRuleset(shippedRuleset(t) + "table <owners> persist { 10.1.0.0/24, 192.0.2.7 }\ntable <others> persist { 192.0.2.0/24 }\n")
	d := m.serve(m.Host, nil)
	open, sealed := newObject(), newObject()
	sealed.Spec.Network.AllowInternetAccess = new(false)
	state := d.reconcile(open)
	id, sealedID := hostdriver.ID(state.Instance), hostdriver.ID(d.reconcile(sealed).Instance)
	diagnose := func(q hostdriver.Question) *hostdriver.Diagnosis {
		found, err := freebsd.Diagnose(t.Context(), m.config, m.Host, q)
		must(t, err)
		return found
	}
	if problems := diagnose(hostdriver.Question{}).Problems; len(problems) != 1 || !strings.Contains(problems[0].Fix, "service pflog start") {
		t.Errorf("without pflogd the problems are %v", problems)
	}

	must(t, m.StartLog())
	d.run(open, fetch(public4)+"; ! "+fetch(private4)+" && ! "+fetch(private6))
	d.run(sealed, "! "+fetch(public4))
	before := m.Inventory()
	var found *hostdriver.Diagnosis
	harness.Eventually(t, func() error {
		found = diagnose(hostdriver.Question{Instance: id, Address: netip.MustParseAddr(private4)})
		var refusals []string
		for _, r := range found.Refusals {
			refusals = append(refusals, fmt.Sprint(r.Instance, " ", r.Protocol, " ", r.To, " ", r.Reason))
		}
		for _, want := range []string{
			string(id) + " tcp 10.1.0.10:8080 private", string(id) + " tcp [fd00:1::10]:8080 private", string(sealedID) + " tcp 198.51.100.10:8080 no-internet",
		} {
			if !slices.Contains(refusals, want) {
				return fmt.Errorf("%q lacks %q; the problems are %v", refusals, want, found.Problems)
			}
		}
		return nil
	})
	own := found.Asked(hostdriver.Question{Instance: id})[0]
	gauged := func(resource hostdriver.Resource) bool {
		return slices.ContainsFunc(own.Gauges, func(g hostdriver.Gauge) bool { return g.Resource == resource && g.Used > 0 && g.Used < g.Limit })
	}
	for what, right := range map[string]bool{
		"problems":  len(found.Problems) == 0,
		"addresses": own.Running && !own.Sealed && slices.Equal(own.Addresses, state.Addresses),
		"link":      own.Link != nil && own.Link.Up && own.Link.ReceivedPackets > 0 && own.Link.SentBytes > own.Link.SentPackets,
		"gauges":    gauged(hostdriver.ResourceMemory) && gauged(hostdriver.ResourceProcesses) && gauged(hostdriver.ResourceStates),
		"policy":    found.Asked(hostdriver.Question{Instance: sealedID})[0].Sealed && slices.Contains(found.Closed, netip.MustParsePrefix("10.0.0.0/8")),
		"tables":    slices.Equal(found.Tables, []hostdriver.Table{{Name: "others", Entries: 1}, {Name: "owners", Entries: 2, HasAddress: true}}),
		"rules": slices.ContainsFunc(found.Rules, func(r hostdriver.Rule) bool {
			return strings.Contains(r.Text, "to 10.0.0.0/8") && strings.HasSuffix(r.Place, string(id)) && r.Packets > 0
		}),
		"connections": slices.ContainsFunc(found.Connections, func(c hostdriver.Connection) bool {
			return c.Instance == id && c.To.String() == public4+":8080" && c.Translated.Addr().String() == "198.51.100.1"
		}),
		"reading": slices.Equal(m.Inventory(), before),
	} {
		if !right {
			t.Errorf("wrong %s in %+v", what, found)
		}
	}
	if later := diagnose(hostdriver.Question{Since: time.Now().Add(time.Hour)}); len(later.Refusals) > 0 {
		t.Errorf("an hour from now has %v", later.Refusals)
	}

	for _, object := range []*v1.Sandbox{sealed, open} {
		object.Spec.Network = v1.SandboxNetwork{DenyOut: []string{public4}}
		d.reconcile(object)
	}
	d.run(open, "! "+fetch(public4))
	filtered := diagnose(hostdriver.Question{Instance: id})
	if !slices.ContainsFunc(filtered.Refusals, func(r hostdriver.Refusal) bool { return r.Instance == id && r.Reason == hostdriver.RefusedPolicy }) ||
		!slices.ContainsFunc(filtered.Rules, func(r hostdriver.Rule) bool {
			return strings.Count(r.Place, "/") == 2 && strings.Contains(r.Text, "<coppice-passage")
		}) ||
		len(filtered.Problems) > 0 {
		t.Errorf("with a shared filter it found %+v", filtered)
	}

	d.stop()
	m.tool("pfctl", "-a", fmt.Sprintf("coppice/%s-%s", m.config.Installation, id), "-F", "rules")
	if problems := fmt.Sprint(diagnose(hostdriver.Question{}).Problems); !strings.Contains(problems, "the anchor of "+string(id)+" is missing") {
		t.Errorf("without an anchor the problems are %s", problems)
	}
	m.purge()
}
