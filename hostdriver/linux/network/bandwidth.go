//go:build linux

package network

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	// leastRate is in bits a second. The kernel's bucket holds at most 4 s, which must be more than a packet.
	leastRate = 8000

	// A bucket holds a fiftieth of a second, so that a late timer costs no throughput, and a queue a twentieth.
	bucketsPerSecond, queuesPerSecond = 50, 20
	leastBucket, mostBucket           = 2 * ethernetMTU, 64 << 20
	leastQueue, mostQueue             = 64 << 10, 4 << 20
)

// shape puts a token bucket on the end from which each direction leaves, so proxied flows pass it too.
// Nothing inside has CAP_NET_ADMIN, which the upload's would take to change.
func (n *Network) shape(a *attachment, stack hostdriver.Stack, outside netlink.Link, upload, download int64) error {
	if download != a.download && download != unknownRate {
		if err := limit(n.host, outside, download); err != nil {
			return fmt.Errorf("limiting the download bandwidth: %w", err)
		}
		a.download = download
	}
	if upload != a.upload && upload != unknownRate {
		if err := limitInside(stack, outside, upload); err != nil {
			return fmt.Errorf("limiting the upload bandwidth: %w", err)
		}
		a.upload = upload
	}
	return nil
}

func limitInside(stack hostdriver.Stack, outside netlink.Link, bits int64) error {
	if stack == 0 && bits > 0 {
		return errors.New("the link names no process")
	}
	namespace, err := netns.GetFromPid(int(stack))
	if err != nil {
		// Without its process, nothing in there sends.
		return ignore(err, fs.ErrNotExist, unix.ESRCH)
	}
	defer func() { _ = namespace.Close() }()
	return withInside(namespace, func(inside *netlink.Handle, link netlink.Link) error {
		if link.Attrs().ParentIndex != outside.Attrs().Index {
			return errors.New("the sandbox's process is gone")
		}
		return limit(inside, link, bits)
	})
}

func limit(handle *netlink.Handle, link netlink.Link, bits int64) error {
	bucket := &netlink.Tbf{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT}}
	if bits == 0 {
		return ignore(handle.QdiscDel(bucket), unix.ENOENT, unix.EINVAL)
	}
	if bits < leastRate {
		return fmt.Errorf("a rate under %d bits a second is %w", leastRate, hostdriver.ErrUnsupported)
	}
	bucket.Rate = uint64(bits / 8)
	size := uint32(min(max(bucket.Rate/bucketsPerSecond, leastBucket), mostBucket))
	bucket.Buffer, bucket.Limit = max(netlink.Xmittime(bucket.Rate, size), 1), uint32(min(max(bucket.Rate/queuesPerSecond, leastQueue), mostQueue))
	err := handle.QdiscReplace(bucket)
	if errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("it is %w, whose kernel lacks the module sch_tbf", hostdriver.ErrUnsupported)
	}
	return err
}
