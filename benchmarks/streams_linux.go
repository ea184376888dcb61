package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	blockSize         = 128 << 10
	exchangesInSample = 500
	socketPatience    = 20 * time.Second
)

// path is where TCP is measured. family is 0 for IPv4 and 1 for IPv6.
type path struct {
	from, to end
	family   int
}

func (p path) connect(ctx context.Context) (near, far *net.TCPConn, err error) {
	listener, err := p.to.Listen("tcp", netip.AddrPortFrom(p.to.addresses[p.family], 0).String())
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithTimeout(ctx, socketPatience)
	defer cancel()
	dialled, err := p.from.DialContext(ctx, "tcp", listener.Addr().String())
	if err != nil {
		return nil, nil, err
	}
	deadline, _ := ctx.Deadline()
	_ = listener.(*net.TCPListener).SetDeadline(deadline)
	far, err = listener.(*net.TCPListener).AcceptTCP()
	if err != nil {
		return nil, nil, errors.Join(err, dialled.Close())
	}
	return dialled.(*net.TCPConn), far, nil
}

func (p path) throughput(ctx context.Context, ramp, span time.Duration) (float64, error) {
	near, far, err := p.connect(ctx)
	if err != nil {
		return 0, err
	}
	return stream(near, far, ramp, span)
}

// stream returns the bits a second that the receiver reads during span, which follows ramp. It closes both.
func stream(sender, receiver *net.TCPConn, ramp, span time.Duration) (rate float64, err error) {
	var ends errgroup.Group
	ends.Go(func() error {
		return onCore(0, sender, func(fd int) error {
			// The receiver's reset ends it.
			for block, began := make([]byte, blockSize), time.Now(); time.Since(began) < socketPatience; {
				if _, err := unix.SendmsgN(fd, block, nil, nil, unix.MSG_NOSIGNAL); err != nil && !errors.Is(err, unix.EINTR) {
					break
				}
			}
			return nil
		})
	})
	ends.Go(func() error {
		return onCore(1, receiver, func(fd int) error {
			block := make([]byte, blockSize)
			for _, period := range []time.Duration{ramp, span} {
				bytes, began := 0, time.Now()
				for time.Since(began) < period {
					size, err := receive(fd, block)
					if err != nil {
						return err
					}
					bytes += size
				}
				rate = float64(8*bytes) / time.Since(began).Seconds()
			}
			return nil
		})
	})
	err = ends.Wait()
	return rate, err
}

// roundTrip returns the median microseconds in which one byte is echoed, by a thread on the given core to one on the first.
func (p path) roundTrip(ctx context.Context, echoCore int) (float64, error) {
	near, far, err := p.connect(ctx)
	if err != nil {
		return 0, err
	}
	var ends errgroup.Group
	ends.Go(func() error {
		return onCore(echoCore, far, func(fd int) error {
			// The other end's reset ends it, and that end reports any trouble.
			for message := make([]byte, 1); ; {
				if _, err := receive(fd, message); err != nil {
					return nil
				}
				_, _ = unix.Write(fd, message)
			}
		})
	})
	took := make([]float64, exchangesInSample)
	ends.Go(func() error {
		return onCore(0, near, func(fd int) error {
			message := make([]byte, 1)
			for i := range took {
				began := time.Now()
				_, writeErr := unix.Write(fd, message)
				if _, err := receive(fd, message); writeErr != nil || err != nil {
					return errors.Join(writeErr, err)
				}
				took[i] = microseconds(time.Since(began))
			}
			return nil
		})
	})
	err = ends.Wait()
	return median(took), err
}

func receive(fd int, buffer []byte) (int, error) {
	for {
		switch size, err := unix.Read(fd, buffer); {
		case errors.Is(err, unix.EINTR):
		case err == nil && size == 0:
			return 0, io.EOF
		default:
			return size, err
		}
	}
}

// onCore gives work a blocking socket and a thread that stays on the nth core, and then resets the connection.
// Go's poller and the scheduler's choice of cores would each vary a sample by more than a firewall does.
func onCore(n int, conn *net.TCPConn, work func(fd int) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &allowed) }()
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	chosen.Set(cores[n%len(cores)])

	// Go's poller would still be woken by each packet, so the socket leaves it.
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(polled uintptr) { fd, dupErr = unix.FcntlInt(polled, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr, conn.SetLinger(0), conn.Close()); err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	limit := unix.NsecToTimeval(socketPatience.Nanoseconds())
	if err := errors.Join(unix.SchedSetaffinity(0, &chosen), unix.SetNonblock(fd, false),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &limit)); err != nil {
		return err
	}
	return work(fd)
}
