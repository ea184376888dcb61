package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const (
	echoPort = 7000
	// changeRest lets the last change's work in the background end.
	changeRest   = 50 * time.Millisecond
	chatterPause = 100 * time.Millisecond
	chatterSize  = 1 << 10
)

// The test host's IPv6 address is denied by every other change. Its IPv4 address carries the traffic, and never is.
var (
	steadyEcho  = netip.AddrPortFrom(siteAddresses[0], echoPort).String()
	toggledEcho = netip.AddrPortFrom(siteAddresses[1], echoPort).String()
)

// measurePolicy times changes of rules, from the write until they are acknowledged as in force.
func measurePolicy(ctx context.Context, r *networkRig) ([]figure, error) {
	listener, err := r.internet.Listen("tcp", fmt.Sprint(":", echoPort))
	if err != nil {
		return nil, err
	}
	r.later(listener.Close)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				// The wrappers keep Copy from splicing, which takes a pipe for each connection.
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, chatterSize))
				_ = conn.Close()
			}()
		}
	}()
	crowd, err := r.measureCrowd(ctx)
	if err != nil {
		return nil, err
	}
	lists, err := r.measureLists(ctx)
	return append(crowd, lists...), err
}

// A writer replaces the denied addresses, and returns once that is acknowledged.
type writer func(denied []string) error

// changing replaces count addresses in each sample. Off the clock, it checks with a connection that the change is in force.
func changing(ctx context.Context, name string, count int, s sandboxEnd, write writer) contender {
	round := 0
	return contender{name, func() (float64, error) {
		round++
		denied, forbids := scatteredAddresses(count, round), round%2 == 1
		if forbids {
			denied[0] = siteAddresses[1].String()
		}
		time.Sleep(changeRest)
		began := time.Now()
		if err := write(denied); err != nil {
			return 0, err
		}
		took := time.Since(began)
		ctx, cancel := context.WithTimeout(ctx, socketPatience)
		defer cancel()
		conn, err := s.DialContext(ctx, "tcp", toggledEcho)
		if err == nil {
			_ = conn.Close()
		}
		if (err != nil) != forbids {
			return 0, fmt.Errorf("after a change that denies %s (%t), a connection gave: %v", toggledEcho, forbids, err)
		}
		return microseconds(took) / 1000, nil
	}}
}

// governed is a sandbox with a NetworkPolicy of its own.
type governed struct {
	sandboxEnd
	policy *v1.NetworkPolicy
}

func (r *networkRig) newGoverned(ctx context.Context, group string) (g governed, err error) {
	if g.policy, err = r.newPolicy(ctx, group, v1.Egress{Deny: []v1.EgressRule{{CIDRs: scatteredAddresses(1, 0)}}}); err != nil {
		return g, err
	}
	if g.sandboxEnd, err = r.newSandbox(ctx, group, v1.SandboxNetwork{}); err != nil {
		return g, err
	}
	return g, r.awaitCovered(ctx, g.policy, 1)
}

// patching learns of the acknowledgement from a watch that is already open, and that ends with ctx.
func (r *networkRig) patching(ctx context.Context, policy *v1.NetworkPolicy) (writer, error) {
	events, err := r.Client.Watch(ctx, &v1.NetworkPolicyList{}, client.InNamespace(policy.Namespace), client.MatchingFields{"metadata.name": policy.Name})
	if err != nil {
		return nil, err
	}
	return func(denied []string) error {
		list, _ := json.Marshal(denied)
		written := &v1.NetworkPolicy{ObjectMeta: *policy.ObjectMeta.DeepCopy()}
		if err := r.Client.Patch(ctx, written, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"egress":{"deny":[{"cidrs":%s}]}}}`, list))); err != nil {
			return err
		}
		return awaitInForce(events, written.Generation)
	}, nil
}

func awaitInForce(events watch.Interface, generation int64) error {
	for late := time.After(time.Minute); ; {
		select {
		case event := <-events.ResultChan():
			policy, ok := event.Object.(*v1.NetworkPolicy)
			if !ok {
				return fmt.Errorf("the watch ended with %+v", event)
			}
			if policy.Generation == generation && isInForce(policy) {
				return nil
			}
		case <-late:
			return errors.New("a change was not acknowledged within a minute")
		}
	}
}

func (r *networkRig) putting(ctx context.Context, s sandboxEnd) writer {
	return func(denied []string) error {
		body, _ := json.Marshal(map[string]any{"denyOut": denied})
		status, reply, err := r.Call(ctx, http.MethodPut, "/sandboxes/"+s.object.Status.SandboxID+"/network", string(body))
		if err == nil && status != http.StatusNoContent {
			err = fmt.Errorf("PUT /network gave %d: %s", status, reply)
		}
		return err
	}
}

func (r *networkRig) measureLists(ctx context.Context) ([]figure, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var patches, puts []contender
	for name, count := range map[string]int{"one": 1, "1,000": 1000} {
		g, err := r.newGoverned(ctx, fmt.Sprint("list", count))
		if err != nil {
			return nil, err
		}
		patch, patchErr := r.patching(ctx, g.policy)
		own, err := r.newSandbox(ctx, "own", v1.SandboxNetwork{})
		if err := errors.Join(patchErr, err); err != nil {
			return nil, err
		}
		patches, puts = append(patches, changing(ctx, name, count, g.sandboxEnd, patch)), append(puts, changing(ctx, name, count, own, r.putting(ctx, own)))
	}
	patched, err := inTurns(ctx, sized(60, 8), patches...)
	if err != nil {
		return nil, err
	}
	put, err := inTurns(ctx, sized(60, 8), puts...)
	if err != nil {
		return nil, err
	}
	return slices.Concat(compared("addresses in a policy", patched, "1,000", "one", 3), compared("addresses in own rules", put, "1,000", "one", 3)), nil
}

// measureCrowd cannot take turns, since hundreds of sandboxes take long to come and go. It measures the one before and after them.
func (r *networkRig) measureCrowd(ctx context.Context) ([]figure, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g, err := r.newGoverned(ctx, "crowd")
	if err != nil {
		return nil, err
	}
	patch, err := r.patching(ctx, g.policy)
	if err != nil {
		return nil, err
	}
	change, rounds, size := changing(ctx, "change", 1, g.sandboxEnd, patch), sized(40, 8), sized(500, 30)
	before, err := inTurns(ctx, rounds, change)
	if err != nil {
		return nil, err
	}

	others := make([]sandboxEnd, size-1)
	if err := forAll(others, func(s *sandboxEnd) (err error) {
		*s, err = r.openSandbox(ctx, "crowd", v1.SandboxNetwork{})
		return err
	}); err != nil {
		return nil, err
	}
	if err := r.awaitCovered(ctx, g.policy, size); err != nil {
		return nil, err
	}
	var among timings
	exchanges, err := underTraffic(ctx, append(others, g.sandboxEnd), func() (err error) {
		among, err = inTurns(ctx, 2*rounds, change)
		return err
	})
	if err != nil {
		return nil, err
	}

	if err := forAll(others, func(s *sandboxEnd) error { return errors.Join(s.Close(), r.DeleteSandbox(ctx, s.object)) }); err != nil {
		return nil, err
	}
	if err := r.awaitRest(ctx, g.policy); err != nil {
		return nil, err
	}
	after, err := inTurns(ctx, rounds, change)
	if err != nil {
		return nil, err
	}
	many := fmt.Sprint(size, " busy")
	took := timings{many: among["change"], "one idle": slices.Concat(before["change"], after["change"])}
	return append(compared("policy change", took, many, "one idle", 2),
		measured("policy change: "+many+", 95th percentile", quantile(took[many], 0.95), "ms"),
		measured("policy change: one idle, before them", median(before["change"]), "ms"), measured("policy change: one idle, after them", median(after["change"]), "ms"),
		measured("policy change: traffic meanwhile", exchanges, "exchanges/s"),
	), nil
}

// awaitRest waits until one sandbox is left, and then for the kernel to free the others' namespaces.
func (r *networkRig) awaitRest(ctx context.Context, policy *v1.NetworkPolicy) error {
	err := harness.Poll(ctx, func() error {
		metrics, err := r.Metrics(ctx)
		if left := metrics.Sum("coppice_sandboxes"); err == nil && left != 1 {
			err = fmt.Errorf("%g sandboxes are left", left)
		}
		return err
	})
	time.Sleep(sized(10*time.Second, time.Second))
	return errors.Join(err, r.awaitCovered(ctx, policy, 1))
}

func forAll(sandboxes []sandboxEnd, do func(*sandboxEnd) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range sandboxes {
		group.Go(func() error { return do(&sandboxes[i]) })
	}
	return group.Wait()
}

// underTraffic has each sandbox talk over one connection during work, and returns the exchanges a second. A connection that breaks is an error.
func underTraffic(ctx context.Context, sandboxes []sandboxEnd, work func() error) (float64, error) {
	var conns []net.Conn
	defer func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}()
	for _, s := range sandboxes {
		conn, err := s.DialContext(ctx, "tcp", steadyEcho)
		if err != nil {
			return 0, err
		}
		conns = append(conns, conn)
	}
	ctx, stop := context.WithCancel(ctx)
	var talkers errgroup.Group
	var exchanges atomic.Int64
	began := time.Now()
	for i, conn := range conns {
		talkers.Go(func() error {
			time.Sleep(chatterPause * time.Duration(i) / time.Duration(len(conns)))
			for message, turns := make([]byte, chatterSize), time.Tick(chatterPause); ctx.Err() == nil; <-turns {
				_ = conn.SetDeadline(time.Now().Add(socketPatience))
				_, writeErr := conn.Write(message)
				if _, err := io.ReadFull(conn, message); writeErr != nil || err != nil {
					return fmt.Errorf("a flow that no change forbids broke: %w", errors.Join(writeErr, err))
				}
				exchanges.Add(1)
			}
			return nil
		})
	}
	time.Sleep(time.Second)
	err := work()
	stop()
	return float64(exchanges.Load()) / time.Since(began).Seconds(), errors.Join(err, talkers.Wait())
}
