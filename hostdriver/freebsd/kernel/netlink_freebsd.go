package kernel

import (
	"errors"

	"golang.org/x/sys/unix"
)

// From sys/sys/socket.h and sys/netlink/netlink.h.
const afNetlink, netlinkGeneric = 38, 16

type netlinkSocket struct {
	fd     int
	buffer [64 << 10]byte
}

// idleSockets are kept, since the kernel starts a thread for each new one.
var idleSockets = make(chan *netlinkSocket, 4)

func takeSocket() (*netlinkSocket, error) {
	select {
	case socket := <-idleSockets:
		return socket, nil
	default:
	}
	fd, err := unix.Socket(afNetlink, unix.SOCK_RAW|unix.SOCK_CLOEXEC, netlinkGeneric)
	if err != nil {
		return nil, err
	}
	// The kernel sends nothing if it has no memory for its reply.
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &netlinkSocket{fd: fd}, nil
}

func uninterrupted(call func(int, []byte) (int, error), fd int, buffer []byte) (int, error) {
	for {
		if size, err := call(fd, buffer); !errors.Is(err, unix.EINTR) {
			return size, err
		}
	}
}

func (Native) Netlink(request []byte, receive func([]byte) bool) error {
	socket, err := takeSocket()
	if err != nil {
		return errnoOf(err)
	}
	_, err = uninterrupted(unix.Write, socket.fd, request)
	for more := true; more && err == nil; {
		var size int
		if size, err = uninterrupted(unix.Read, socket.fd, socket.buffer[:]); err == nil {
			more = receive(socket.buffer[:size])
		}
	}
	if err == nil {
		select {
		case idleSockets <- socket:
			return nil
		default:
		}
	}
	_ = unix.Close(socket.fd)
	return errnoOf(err)
}
