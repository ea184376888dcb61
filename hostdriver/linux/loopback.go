//go:build linux

package linux

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/osthread"
)

// loopbackBufferBytes bounds what a sandbox can make the daemon's end of a connection hold.
const loopbackBufferBytes = 192 << 10

var _ hostdriver.LoopbackDialer = (*instance)(nil)

// DialLoopback makes the socket itself, in the sandbox's network namespace. One that the
// agent had passed out would be shared with the tenant, who could make calls on it block.
func (i *instance) DialLoopback(port int) (net.Conn, error) {
	var socket *os.File
	err := osthread.Disposable(func() error {
		err := i.withPidfd(func(pidfd int) error { return unix.Setns(pidfd, unix.CLONE_NEWNET) })
		if err != nil {
			return err
		}
		socket, err = connectAtOnce(unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
		if errors.Is(err, unix.ECONNREFUSED) {
			socket, err = connectAtOnce(unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	conn, err := net.FileConn(socket)
	// A socket whose own port happens to be the one it dials answers itself.
	if err == nil && conn.LocalAddr().(*net.TCPAddr).Port == port {
		_ = conn.Close()
		return nil, unix.ECONNREFUSED
	}
	return conn, err
}

// connectAtOnce never waits, so that no sandbox can hold a thread. On loopback, a handshake ends within the call.
func connectAtOnce(family int, to unix.Sockaddr) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, loopbackBufferBytes),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, loopbackBufferBytes))
	if err == nil {
		// The second call gives the first one's outcome.
		if err = unix.Connect(fd, to); errors.Is(err, unix.EINPROGRESS) {
			err = unix.Connect(fd, to)
		}
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "loopback"), nil
}
