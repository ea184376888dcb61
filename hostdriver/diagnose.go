package hostdriver

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Question says what a diagnosis is about. A host may tell more than was asked.
type Question struct {
	// Instance is empty for all.
	Instance ID
	// Address is an instance's, a remote one, or the zero value.
	Address netip.Addr
	// Since is when the oldest logged packet of interest came.
	Since time.Time
}

// Diagnosis is what a host shows of one installation. Taking it changes nothing.
type Diagnosis struct {
	Instances []InstanceState
	// Gauges are the limits that all instances share.
	Gauges      []Gauge
	Rules       []Rule
	Tables      []Table
	Connections []Connection
	Refusals    []Refusal
	// Closed are the destinations that the loaded rules refuse, besides the host.
	Closed []netip.Prefix
	// Problems include each thing that could not be read.
	Problems []Check
}

// InstanceState is one instance, as the kernel has it.
type InstanceState struct {
	ID        ID
	Running   bool
	Addresses []netip.Addr
	// Link is nil if it has none.
	Link *LinkState
	// Sealed and Gauges are known at least for the instance in focus.
	Sealed bool
	Gauges []Gauge
}

// LinkState is the host's end of a link, which receives what the instance sends.
type LinkState struct {
	Name                           string
	Up                             bool
	ReceivedPackets, ReceivedBytes uint64
	SentPackets, SentBytes         uint64
	Errors, Drops                  uint64
}

// Resource is what a Gauge measures.
type Resource string

// Memory and disk are in bytes, and processor time in thousandths of a core.
const (
	ResourceMemory    Resource = "memory"
	ResourceCPU       Resource = "cpu"
	ResourceProcesses Resource = "processes"
	ResourceDisk      Resource = "disk"
	ResourceStates    Resource = "states"
)

// Gauge is a limit and its use.
type Gauge struct {
	Resource Resource
	// Limit is 0 if it is not known.
	Used, Limit int64
	// Hits counts the kills, refusals or throttled periods so far, if the kernel does.
	Hits int64
}

// Fullness is the share of the limit that is used.
func (g Gauge) Fullness() float64 {
	if g.Limit <= 0 {
		return 0
	}
	return float64(g.Used) / float64(g.Limit)
}

// Rule is a firewall rule with its hits.
type Rule struct {
	// Place is its chain or anchor.
	Place, Text    string
	Packets, Bytes uint64
}

// Table is a firewall's set of addresses.
type Table struct {
	Name    string
	Entries int
	// HasAddress is whether it holds the address that was asked about.
	HasAddress bool
}

// Flow is one direction of an instance's traffic. A protocol without ports has 0 for them.
type Flow struct {
	Instance ID
	Protocol string
	From, To netip.AddrPort
}

// Connection is a state that the firewall tracks.
type Connection struct {
	Flow
	// Translated is the source after NAT, if there is any.
	Translated netip.AddrPort
	State      string
}

// The reasons for which every host refuses packets. They are the labels of its rules.
const (
	RefusedForged     = "forged"
	RefusedInbound    = "inbound"
	RefusedNoInternet = "no-internet"
	RefusedHost       = "host"
	RefusedPrivate    = "private"
	// RefusedPolicy is for a flow that is in no passage of the instance's Filter.
	RefusedPolicy = "policy"
	// RefusedConnections is for a new flow of an instance that has all the connections it may.
	RefusedConnections = "connections"
)

// Refusal stands for logged packets that differ only in their source port.
type Refusal struct {
	Flow
	Reason  string
	Packets uint64
	Last    time.Time
}

// Note records a problem, unless it is nil.
func (d *Diagnosis) Note(name string, problem error, fix string) {
	if problem != nil {
		d.Problems = append(d.Problems, NewCheck(name, problem, fix))
	}
}

// Holder returns the instance that has an address, if any does.
func (d *Diagnosis) Holder(address netip.Addr) ID {
	for _, instance := range d.Instances {
		if slices.Contains(instance.Addresses, address) {
			return instance.ID
		}
	}
	return ""
}

// Focus returns the one instance that a question is about, if there is one.
func (d *Diagnosis) Focus(q Question) ID {
	return cmp.Or(q.Instance, d.Holder(q.Address))
}

// Asked returns the instance in focus, or else all, as part of Instances.
func (d *Diagnosis) Asked(q Question) []InstanceState {
	focus := d.Focus(q)
	if focus == "" {
		return d.Instances
	}
	if i := slices.IndexFunc(d.Instances, func(s InstanceState) bool { return s.ID == focus }); i >= 0 {
		return d.Instances[i : i+1]
	}
	return nil
}

// NewDiagnosis starts one with the instances that hold a lease, as each does from first to last.
func NewDiagnosis(leases Leases) *Diagnosis {
	d := &Diagnosis{}
	for _, id := range slices.Sorted(slices.Values(leases.List())) {
		d.Instances = append(d.Instances, InstanceState{ID: id})
	}
	return d
}
