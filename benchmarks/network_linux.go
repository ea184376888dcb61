package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// The test host's public addresses, and the daemon's side of its link.
var (
	siteAddresses = []netip.Addr{netip.MustParseAddr("198.18.0.2"), netip.MustParseAddr("2001:db8:18::2")}
	uplinkAddress = netip.MustParseAddr("198.18.0.1")
)

// networkRig is a daemon without a pool, and a test host behind its default route.
type networkRig struct {
	*harness.Daemon
	internet *harness.Internet

	mu     sync.Mutex
	undoes []func() error
}

func withInternet(measure func(context.Context, *networkRig) ([]figure, error)) rig {
	return func(ctx context.Context, d *harness.Daemon) (figures []figure, err error) {
		if err := setPool(ctx, d, 0); err != nil {
			return nil, err
		}
		internet, err := harness.StartInternet()
		if err != nil {
			return nil, err
		}
		r := &networkRig{Daemon: d, internet: internet}
		defer func() { err = errors.Join(err, r.undo(), internet.Close()) }()
		// Sandboxes get IPv6 only if the daemon finds a route for it when it starts.
		d.Options.Env = []string{"SSL_CERT_FILE=" + internet.CAFile}
		if err := d.Restart(ctx); err != nil {
			return nil, err
		}
		return measure(ctx, r)
	}
}

// later has something undone when the rig ends.
func (r *networkRig) later(undo func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.undoes = append(r.undoes, undo)
}

func (r *networkRig) undo() (err error) {
	for _, undo := range slices.Backward(r.undoes) {
		err = errors.Join(err, undo())
	}
	return err
}

// end is a network stack in which the rig opens sockets, with its IPv4 and IPv6 address.
type end struct {
	*harness.Host
	addresses []netip.Addr
}

func (r *networkRig) site() end { return end{r.internet.Host, siteAddresses} }

// sandboxEnd is for the caller to close, since it keeps the sandbox's stack alive.
type sandboxEnd struct {
	end
	object *v1.Sandbox
}

func labelled(group string) map[string]string { return map[string]string{"group": group} }

// openSandbox has a memory limit that lets hundreds in.
func (r *networkRig) openSandbox(ctx context.Context, group string, network v1.SandboxNetwork) (sandboxEnd, error) {
	s := sandboxEnd{object: &v1.Sandbox{
		ObjectMeta: metav1.ObjectMeta{Labels: labelled(group)},
		Spec:       v1.SandboxSpec{Resources: v1.Resources{Memory: new(resource.MustParse("128Mi"))}, Network: network},
	}}
	if err := r.CreateSandbox(ctx, s.object); err != nil {
		return s, err
	}
	for _, address := range s.object.Status.Addresses {
		s.addresses = append(s.addresses, netip.MustParseAddr(address))
	}
	if len(s.addresses) != len(siteAddresses) {
		return s, fmt.Errorf("a sandbox has the addresses %v", s.addresses)
	}
	result, err := r.Shell(ctx, s.object, harness.StackScript)
	if err == nil {
		s.Host, err = harness.EnterStack(result.Stdout)
	}
	return s, err
}

// newSandbox lasts as long as the rig.
func (r *networkRig) newSandbox(ctx context.Context, group string, network v1.SandboxNetwork) (sandboxEnd, error) {
	s, err := r.openSandbox(ctx, group, network)
	if err == nil {
		r.later(s.Close)
	}
	return s, err
}

func (r *networkRig) newPolicy(ctx context.Context, group string, egress v1.Egress) (*v1.NetworkPolicy, error) {
	policy := &v1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: group},
		Spec:       v1.NetworkPolicySpec{Selector: metav1.LabelSelector{MatchLabels: labelled(group)}, Egress: egress},
	}
	return policy, r.Client.Create(ctx, policy)
}

func isInForce(policy *v1.NetworkPolicy) bool {
	return policy.Status.ObservedGeneration == policy.Generation && meta.IsStatusConditionTrue(policy.Status.Conditions, v1.ConditionReady)
}

func (r *networkRig) awaitCovered(ctx context.Context, policy *v1.NetworkPolicy, count int) error {
	return harness.Poll(ctx, func() error {
		if err := r.Reread(ctx, policy); err != nil || isInForce(policy) && int(policy.Status.Covered) == count {
			return err
		}
		return fmt.Errorf("the policy %s should cover %d, and has %+v", policy.Name, count, policy.Status)
	})
}

// scatteredAddresses are of no machine. No two are neighbours, and consecutive rounds share none.
func scatteredAddresses(count, round int) (addresses []string) {
	for i := range count {
		n := 4*i + 2*(round%2)
		addresses = append(addresses, fmt.Sprintf("198.19.%d.%d", n/256, n%256))
	}
	return addresses
}

// A contender takes one sample.
type contender struct {
	name   string
	sample func() (float64, error)
}

// inTurns begins each round with the next contender, and drops a first round that warms them up.
func inTurns(ctx context.Context, rounds int, contenders ...contender) (timings, error) {
	samples := timings{}
	for round := range rounds + 1 {
		for i := range contenders {
			c := contenders[(round+i)%len(contenders)]
			value, err := c.sample()
			if err := errors.Join(err, context.Cause(ctx)); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if round > 0 {
				samples[c.name] = append(samples[c.name], value)
			}
		}
	}
	return samples, nil
}

func microseconds(span time.Duration) float64 { return float64(span) / float64(time.Microsecond) }
