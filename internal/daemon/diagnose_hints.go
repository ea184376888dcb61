package daemon

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/netpolicy"
)

const (
	// nearLimit is below the 7/8 of a sandbox's processes at which one command's forks fail.
	nearLimit = 0.85

	sealedAdvice = "set spec.network.allowInternetAccess to true to open it"
	hostAdvice   = "the host's own addresses are closed to sandboxes, public ones too: run the service on another machine, or inside the sandbox"
	closedAdvice = "private ranges and other sandboxes are closed to every sandbox: reach the service at a public address"
)

var refusalAdvice = map[string]string{
	hostdriver.RefusedNoInternet:  "the sandbox had no internet access: " + sealedAdvice,
	hostdriver.RefusedHost:        hostAdvice,
	hostdriver.RefusedPrivate:     closedAdvice,
	hostdriver.RefusedPolicy:      "the sandbox's network rules do not allow it: `coppice network explain SANDBOX HOST:PORT` names the rule",
	hostdriver.RefusedForged:      "the source is not the sandbox's address: undo any change to the addresses inside it",
	hostdriver.RefusedInbound:     "only the host may connect to a sandbox: reach its ports through the gateway",
	hostdriver.RefusedConnections: "the sandbox had its share of the host's table of connections: close some",
}

var limitAdvice = map[hostdriver.Resource]struct{ hits, fix string }{
	hostdriver.ResourceMemory:    {"processes killed for it", "raise spec.resources.memory"},
	hostdriver.ResourceCPU:       {"", "it is being slowed down; raise spec.resources.cpu"},
	hostdriver.ResourceProcesses: {"forks refused", "end some, or raise spec.resources.processes"},
	hostdriver.ResourceDisk:      {"", "remove files, or raise spec.resources.disk"},
	hostdriver.ResourceStates:    {"", "further connections are dropped; close some"},
}

// hints says what is wrong and what mends it: first of the host, then of each sandbox.
func (f *findings) hints() []string {
	var hints []string
	if f.storeErr != nil {
		hints = append(hints, fmt.Sprintf("The daemon does not answer, so sandboxes have no DNS, nothing is repaired, and phases and events are missing here: "+
			"start or restart `coppice serve`. (%v)", f.storeErr))
	}
	for _, check := range f.Problems {
		hint := check.Name + ": " + check.Problem
		if check.Fix != "" {
			hint += ". Fix: " + check.Fix
		}
		hints = append(hints, hint)
	}
	for _, gauge := range f.Gauges {
		// Each host has its own advice about states.
		if gauge.Fullness() >= nearLimit && gauge.Resource != hostdriver.ResourceStates {
			hints = append(hints, fmt.Sprintf("All sandboxes together are near the host's %s: delete some.", describeGauge(gauge)))
		}
	}
	if f.question.Address.IsValid() {
		hints = append(hints, f.addressHint(f.question.Address))
	}
	for _, sandbox := range f.askedSandboxes() {
		if ready := meta.FindStatusCondition(sandbox.Status.Conditions, v1.ConditionReady); ready != nil && ready.Status != "True" {
			hints = append(hints, fmt.Sprintf("%s is not Ready (%s): %s", nameOf(&sandbox), ready.Reason, ready.Message))
		}
	}
	for _, instance := range f.Asked(f.question) {
		hints = append(hints, f.instanceHints(instance)...)
	}
	return append(hints, f.refusalHints()...)
}

func describeGauge(g hostdriver.Gauge) string {
	return fmt.Sprintf("%s limit (%s of %s)", g.Resource, showAmount(g.Resource, g.Used), showAmount(g.Resource, g.Limit))
}

func (f *findings) instanceHints(instance hostdriver.InstanceState) (hints []string) {
	name := f.name(instance.ID)
	// An instance without an owner may just be starting.
	if instance.Running && (f.owners[instance.ID] != nil || f.focus != "") && (instance.Link == nil || !instance.Link.Up) {
		hints = append(hints, name+" has no traffic, as its link is missing or down: a running daemon attaches it again.")
	}
	if instance.Sealed && f.focus != "" {
		hints = append(hints, name+" has no internet access, and no DNS: "+sealedAdvice+".")
	}
	for _, gauge := range instance.Gauges {
		switch advice := limitAdvice[gauge.Resource]; {
		case gauge.Hits > 0 && advice.hits != "":
			hints = append(hints, fmt.Sprintf("%s has reached its %s, with %d %s: %s.", name, describeGauge(gauge), gauge.Hits, advice.hits, advice.fix))
		case gauge.Fullness() >= nearLimit:
			hints = append(hints, fmt.Sprintf("%s is at or near its %s: %s.", name, describeGauge(gauge), advice.fix))
		}
	}
	return hints
}

// refusalHints has one for each instance and reason, with the newest packet as its example.
func (f *findings) refusalHints() (hints []string) {
	told := map[string]bool{}
	for _, r := range f.Refusals {
		if key := string(r.Instance) + r.Reason; !told[key] {
			told[key] = true
			advice, known := refusalAdvice[r.Reason]
			if !known {
				advice = "the firewall gives the reason as " + r.Reason
			}
			hints = append(hints, fmt.Sprintf("%s: %s from %s to %s was refused, because %s.", f.name(r.Instance), r.Protocol, showEndpoint(r.From), showEndpoint(r.To), advice))
		}
	}
	return hints
}

// addressHint says what the rules make of an address, whether or not anything was sent to it.
func (f *findings) addressHint(address netip.Addr) string {
	if holder := f.Holder(address); holder != "" {
		return fmt.Sprintf("%s is the address of %s. Only the host may connect to it.", address, f.name(holder))
	}
	own, _ := net.InterfaceAddrs()
	if slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == address
	}) {
		return fmt.Sprintf("%s is this host's. But for DNS at the gateway, %s.", address, hostAdvice)
	}
	for _, closed := range slices.Concat(f.Closed, netpolicy.PrivateRanges) {
		if closed.Contains(address) {
			return fmt.Sprintf("%s is in %s, and %s.", address, closed, closedAdvice)
		}
	}
	if !address.IsGlobalUnicast() {
		return fmt.Sprintf("%s is not an address that a sandbox's packets are routed to.", address)
	}
	return fmt.Sprintf("%s is open to sandboxes with internet access. If its states show no reply, look at other firewalls, the uplink and the machine itself.", address)
}
