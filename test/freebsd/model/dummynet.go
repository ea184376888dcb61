//go:build linux

package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
)

const (
	pipeLimitSysctl = "net.inet.ip.dummynet.pipe_byte_limit"
	// From sys/netpfil/ipfw/ip_dummynet.c and sys/netinet/ip_dummynet.h.
	mostQueueBytes, mostQueueSlots, defaultQueueSlots, lastPipe = 1 << 20, 100, 50, 0xffff

	frameBytes = 1514
	// From sysexits(3).
	exitUsage, exitUnavailable = 64, 69
)

// pipe has a rate in bits a second, which is 0 for no limit.
type pipe struct {
	rate, queueBytes int64
}

// pipeFor is pf_pdesc_to_dnflow in sys/netpfil/pf/pf.c.
func (r *rule) pipeFor(direction string) int {
	if direction == r.direction {
		return r.pipes[0]
	}
	return r.pipes[1]
}

var (
	bandwidth = regexp.MustCompile(`^(0|[1-9]\d*)([KM]?)bit/s$`)
	queueSize = regexp.MustCompile(`^([1-9]\d*)(KBytes)?$`)
)

// dnctl is sbin/ipfw/main.c and dummynet.c. A pipe's number may come before or after the command.
func (h *Host) dnctl(c *call, args []string) error {
	if len(args) < 2 || args[0] != "pipe" {
		return c.notModelled()
	}
	args = slices.Clone(args[1:])
	if _, err := strconv.Atoi(args[0]); err == nil && len(args) > 1 {
		args[0], args[1] = args[1], args[0]
	}
	pipes, number := h.pf.pipes, 0
	if len(args) > 1 {
		number, _ = strconv.Atoi(args[1])
	}
	switch _, exists := pipes[number]; {
	case pipes == nil:
		return c.exit(exitUnavailable, "setsockopt(IP_DUMMYNET3): Protocol not available")
	case hasWord("list show", args[0]) && len(args) == 1:
		for _, number := range slices.Sorted(maps.Keys(pipes)) {
			c.printf("%s", pipes[number].describe(number))
		}
	case args[0] == "config" && number <= 0:
		return c.exit(exitUsage, "need a pipe/flowset/sched number")
	case args[0] == "config" && number > lastPipe:
		return c.fail("setsockopt(IP_DUMMYNET_CONFIGURE): Invalid argument")
	case args[0] == "config":
		return h.configurePipe(c, number, args[2:])
	case args[0] != "delete" || len(args) != 2:
		return c.notModelled()
	case !exists:
		return c.exit(exitUnavailable, "rule %d: setsockopt(IP_DUMMYNET_DEL): Invalid argument", number)
	default:
		delete(pipes, number)
	}
	return nil
}

// configurePipe is ipfw_config_pipe. What is not said goes back to its default.
func (h *Host) configurePipe(c *call, number int, words []string) error {
	configured := pipe{queueBytes: defaultQueueSlots * frameBytes}
	if len(words)%2 != 0 {
		return c.notModelled()
	}
	for setting := range slices.Chunk(words, 2) {
		switch rate, size := bandwidth.FindStringSubmatch(setting[1]), queueSize.FindStringSubmatch(setting[1]); {
		case setting[0] == "bw" && rate != nil:
			configured.rate, _ = strconv.ParseInt(rate[1], 10, 40)
			if configured.rate *= map[string]int64{"": 1, "K": 1e3, "M": 1e6}[rate[2]]; configured.rate > math.MaxInt32 {
				return c.exit(exitDataErr, "bandwidth too large")
			}
		case setting[0] == "queue" && size != nil:
			count, _ := strconv.ParseInt(size[1], 10, 32)
			if size[2] == "" && (count < 2 || count > mostQueueSlots) {
				return c.exit(exitDataErr, "2 <= queue size <= %d", mostQueueSlots)
			}
			if configured.queueBytes = count * map[string]int64{"": frameBytes, "KBytes": 1024}[size[2]]; configured.queueBytes > mostQueueBytes {
				return c.exit(exitDataErr, "queue size must be < %dB", mostQueueBytes)
			}
		default:
			return c.notModelled()
		}
	}
	h.pf.pipes[number] = configured
	return nil
}

// describe is list_pipes, which shows a link, its queue and its scheduler.
func (p pipe) describe(number int) string {
	rate := fmt.Sprintf("%7.3f bit/s ", float64(p.rate))
	switch {
	case p.rate == 0:
		rate = "unlimited     "
	case p.rate >= 1e6:
		rate = fmt.Sprintf("%7.3f Mbit/s", float64(p.rate)/1e6)
	case p.rate >= 1e3:
		rate = fmt.Sprintf("%7.3f Kbit/s", float64(p.rate)/1e3)
	}
	return fmt.Sprintf("%05d: %s    0 ms burst 0 \nq%05d %d KB 0 flows (1 buckets) sched %d weight 0 lmax 0 pri 0 droptail\n sched %[5]d type FIFO flags 0x0 0 buckets 0 active\n",
		number, rate, number+2*(lastPipe+1), p.queueBytes/1024, number+lastPipe+1)
}

// pipeOn finds the one pipe of an interface's states in a direction. Linux cannot queue by state, so the rules there must agree.
func (f *firewall) pipeOn(name, direction string) (pipe, error) {
	var piped, unpiped int
	for _, o := range f.origins {
		if o.bound != name {
			continue
		}
		number := o.rule.pipeFor(direction)
		if number != 0 && cmp.Or(piped, number) != number {
			return pipe{}, notModelled("the pipes %d and %d, both %s on %s", piped, number, direction, name)
		}
		if piped = cmp.Or(piped, number); number == 0 && f.making[o] {
			unpiped++
		}
	}
	for o := range f.making {
		if o.bound == name && unpiped > 0 && o.rule.pipeFor(direction) != 0 {
			return pipe{}, notModelled("rules with and without a pipe, both %s on %s", direction, name)
		}
	}
	return f.pipes[piped], nil
}

// shape gives each end of an epair a token bucket for what it sends.
func (h *Host) shape() (err error) {
	for _, ends := range h.epairs {
		for i, end := range ends {
			if other := ends[1-i]; end.stack == h.stack && other.stack != h.stack {
				out, outErr := h.pf.pipeOn(end.name, "out")
				in, inErr := h.pf.pipeOn(end.name, "in")
				err = errors.Join(err, outErr, inErr, end.sendThrough(out), other.sendThrough(in))
			}
		}
	}
	return err
}

func (n *nic) sendThrough(p pipe) error {
	if p.rate == 0 {
		p = pipe{}
	}
	if p == n.pipe {
		return nil
	}
	_, link, err := n.stack.find(n.name)
	if err != nil {
		return err
	}
	n.pipe = p
	bucket := &netlink.Tbf{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT}, Rate: 1}
	if p.rate == 0 {
		return n.stack.QdiscDel(bucket)
	}
	// Dummynet sends what each tick of its clock has earned, and a tick is at most a hundredth of a second.
	bucket.Rate, bucket.Limit = uint64(max(p.rate/8, 1)), uint32(p.queueBytes)
	bucket.Buffer = netlink.Xmittime(bucket.Rate, uint32(max(bucket.Rate/100, 2*frameBytes)))
	return n.stack.QdiscReplace(bucket)
}
