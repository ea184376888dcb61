package network

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

const (
	// firstPipe leaves the lower numbers to the owner. Slots are unique on the host, and so are their pipes.
	firstPipe = 40000
	// maxRate is what every version of dummynet can hold.
	maxRate = math.MaxInt32
	// The most is just under dummynet's default limit.
	leastQueueKiB, mostQueueKiB = 32, 1000

	loadDummynet = "kldload -n dummynet && sysrc kld_list+=dummynet"
)

// listedPipe is from list_pipes in sbin/ipfw/dummynet.c.
var listedPipe = regexp.MustCompile(`(?m)^(\d{5}): `)

func pipesOf(slot hostdriver.Slot) (upload, download int) {
	return firstPipe + 2*int(slot), firstPipe + 2*int(slot) + 1
}

func limited(policy hostdriver.Policy) bool { return policy.Upload != 0 || policy.Download != 0 }

var errNoDummynet = errors.New("dummynet is not loaded, and bandwidth limits need it")

func checkDummynet(host kernel.Kernel) error {
	_, err := host.Sysctl("net.inet.ip.dummynet.pipe_byte_limit")
	if errors.Is(err, kernel.ENOENT) {
		return errNoDummynet
	}
	return err
}

func (n *Network) checkLimits(policy hostdriver.Policy) error {
	if !limited(policy) {
		return nil
	}
	for _, rate := range []int64{policy.Upload, policy.Download} {
		if rate < 0 || rate > maxRate {
			return fmt.Errorf("a bandwidth limit of %d bits a second is %w: ask for at most 2G, or for none", rate, hostdriver.ErrUnsupported)
		}
	}
	if err := checkDummynet(n.host); err != nil {
		return fmt.Errorf("%w: %s", err, loadDummynet)
	}
	return nil
}

// configurePipes makes both at a link's first limit. When that is lifted they stay, without a rate,
// since dummynet drops the packets of a state whose pipe has gone.
func (n *Network) configurePipes(ctx context.Context, link hostdriver.Link) error {
	if !limited(link.Policy) && (!n.holdings.byLink[link.ID][pipesHolding] || errors.Is(checkDummynet(n.host), errNoDummynet)) {
		return nil
	}
	if err := n.holdings.add(link.ID, pipesHolding); err != nil {
		return err
	}
	configure := func(pipe int, rate int64) error {
		// A twentieth of a second outlasts a tick of dummynet's clock, even in a virtual machine.
		queue := min(max(rate/8/20>>10, leastQueueKiB), mostQueueKiB)
		if rate == 0 {
			queue = mostQueueKiB
		}
		_, err := n.host.Run(ctx, "", "dnctl", "pipe", strconv.Itoa(pipe), "config", "bw", fmt.Sprint(rate, "bit/s"), "queue", fmt.Sprint(queue, "KBytes"))
		return err
	}
	upload, download := pipesOf(link.Slot)
	if err := errors.Join(configure(upload, link.Policy.Upload), configure(download, link.Policy.Download)); err != nil {
		return err
	}
	n.config.Reached("configure pipes")
	return nil
}

func (n *Network) listPipes(ctx context.Context) (map[int]bool, error) {
	pipes := map[int]bool{}
	if err := checkDummynet(n.host); err != nil {
		return pipes, err
	}
	out, err := n.host.Run(ctx, "", "dnctl", "pipe", "show")
	for _, match := range listedPipe.FindAllStringSubmatch(out.Stdout, -1) {
		pipes[int(number(match[1]))] = true
	}
	return pipes, err
}

// removePipes leaves those of a slot that the instance has given up, as they may be another's by now.
func (n *Network) removePipes(ctx context.Context, id hostdriver.ID) error {
	if !n.holdings.byLink[id][pipesHolding] {
		return nil
	}
	if slot, leased := n.leases.Lookup(id); leased {
		present, err := n.listPipes(ctx)
		if err != nil && !errors.Is(err, errNoDummynet) {
			return err
		}
		upload, download := pipesOf(slot)
		for _, pipe := range []int{upload, download} {
			if !present[pipe] {
				continue
			}
			if _, err := n.host.Run(ctx, "", "dnctl", "pipe", strconv.Itoa(pipe), "delete"); err != nil {
				return err
			}
			n.config.Reached("remove pipe")
		}
	}
	return n.holdings.remove(id, pipesHolding)
}
