package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// measurePackets sets the firewall against bare routing, and bandwidth caps against their rates.
func measurePackets(ctx context.Context, r *networkRig) (figures []figure, err error) {
	bare, err := r.barePath(ctx)
	if err != nil {
		return nil, err
	}
	pair, err := r.ruledPair(ctx)
	if err != nil {
		return nil, err
	}
	for family, name := range []string{"IPv4", "IPv6"} {
		bare.family, pair.family = family, family
		out := path{pair.from, r.site(), family}
		streaming := func(p path) func() (float64, error) {
			return func() (float64, error) { return p.throughput(ctx, 20*time.Millisecond, 100*time.Millisecond) }
		}
		rates, err := inTurns(ctx, sized(41, 5), contender{"bare", streaming(bare)}, contender{"to a test host", streaming(out)}, contender{"to a sandbox", streaming(pair)})
		if err != nil {
			return nil, err
		}
		figures = append(figures, measured(name+" throughput: bare, median", median(rates["bare"])/1e9, "Gbit/s"))
		for _, to := range []string{"to a test host", "to a sandbox"} {
			figures = append(figures, measured(name+" throughput: "+to+", median", median(rates[to])/1e9, "Gbit/s"),
				measured(name+" throughput: "+to+", shortfall", 100*(1-median(rates[to])/median(rates["bare"])), "%").atMost(15))
		}

		for cores, label := range []string{name + " round trip on one core", name + " round trip"} {
			echoing := func(p path) func() (float64, error) {
				return func() (float64, error) { return p.roundTrip(ctx, cores) }
			}
			took, err := inTurns(ctx, sized(61, 5), contender{"bare", echoing(bare)}, contender{"sandboxes", echoing(pair)})
			if err != nil {
				return nil, err
			}
			ratio := measured(label+": ratio of the medians", median(took["sandboxes"])/median(took["bare"]), "x bare")
			if cores > 0 {
				ratio = ratio.atMost(1.15)
			}
			figures = append(figures, measured(label+": bare, median", median(took["bare"]), "µs"), measured(label+": sandboxes, median", median(took["sandboxes"]), "µs"), ratio)
		}
	}
	caps, err := r.measureCaps(ctx)
	return append(figures, caps...), err
}

// ruledPair may reach each other and the test host, under both layers of rules.
func (r *networkRig) ruledPair(ctx context.Context) (path, error) {
	ranges := append(scatteredAddresses(100, 0), "198.18.0.0/24", "2001:db8:18::/64")
	for i := range 100 {
		ranges = append(ranges, fmt.Sprintf("2001:db8:19:%x::/64", 2*i))
	}
	policy, err := r.newPolicy(ctx, "pair", v1.Egress{
		Default: v1.EgressDeny,
		Allow:   []v1.EgressRule{{CIDRs: ranges}, {Sandboxes: &metav1.LabelSelector{MatchLabels: labelled("pair")}}},
		Deny:    []v1.EgressRule{{CIDRs: []string{"198.18.0.128/25", "2001:db8:18::8000/113"}}},
	})
	own := v1.SandboxNetwork{DenyOut: []string{"198.18.0.64/26", "2001:db8:18::4000/114"}}
	from, fromErr := r.newSandbox(ctx, "pair", own)
	to, toErr := r.newSandbox(ctx, "pair", own)
	if err := errors.Join(err, fromErr, toErr); err != nil {
		return path{}, err
	}
	return path{from: from.end, to: to.end}, r.awaitCovered(ctx, policy, 2)
}

// bareScript routes between two namespaces through a third. Nothing in them asks for nftables or connection tracking.
const bareScript = `set -e
ip netns add router
ip netns exec router sh -c 'cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding; echo 0 >ipv6/conf/default/accept_dad'
for n in 1 2; do
	ip netns add end$n
	ip -n router link add link$n type veth peer name eth0 netns end$n
	printf '%s\n' "link set link$n up" "address add 198.19.$n.1/24 dev link$n" "address add 2001:db8:$n::1/64 dev link$n nodad" | ip -n router -batch -
	printf '%s\n' 'link set eth0 up' "address add 198.19.$n.2/24 dev eth0" "address add 2001:db8:$n::2/64 dev eth0 nodad" \
		"route add default via 198.19.$n.1" "route add default via 2001:db8:$n::1" | ip -n end$n -batch -
done`

func (r *networkRig) barePath(ctx context.Context) (path, error) {
	if _, err := harness.Command(ctx, "sh", "-c", bareScript).Text(); err != nil {
		return path{}, err
	}
	r.later(func() error {
		_, err := harness.Command(context.WithoutCancel(ctx), "sh", "-ec", "for name in router end1 end2; do ip netns delete $name; done").Text()
		return err
	})
	var ends []end
	for n := 1; n <= 2; n++ {
		stack, err := harness.OpenStack(fmt.Sprint("/run/netns/end", n))
		if err != nil {
			return path{}, err
		}
		r.later(stack.Close)
		ends = append(ends, end{stack, []netip.Addr{netip.MustParseAddr(fmt.Sprintf("198.19.%d.2", n)), netip.MustParseAddr(fmt.Sprintf("2001:db8:%d::2", n))}})
	}
	return path{from: ends[0], to: ends[1]}, nil
}

func (r *networkRig) measureCaps(ctx context.Context) (figures []figure, err error) {
	for _, text := range sized([]string{"10M", "100M", "1G"}, []string{"100M"}) {
		limit := resource.MustParse(text)
		s, err := r.newSandbox(ctx, "capped", v1.SandboxNetwork{Bandwidths: v1.Bandwidths{Bandwidth: &limit}})
		if err != nil {
			return nil, err
		}
		for _, direction := range []string{"upload", "download"} {
			var rates []float64
			for range sized(3, 1) {
				near, far, err := path{from: s.end, to: r.site()}.connect(ctx)
				if err != nil {
					return nil, err
				}
				if direction == "download" {
					near, far = far, near
				}
				rate, err := stream(near, far, 500*time.Millisecond, 1500*time.Millisecond)
				if err != nil {
					return nil, err
				}
				rates = append(rates, rate)
			}
			name := fmt.Sprintf("cap of %s: %s", text, direction)
			figures = append(figures, measured(name+", median", median(rates)/1e6, "Mbit/s"),
				measured(name+", distance from the cap", 100*math.Abs(median(rates)/float64(limit.Value())-1), "%").atMost(10))
		}
	}
	return figures, nil
}
