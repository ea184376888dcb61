package reconcilers

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"syscall"
)

func openSocket(family, kind int) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(family, kind, 0)
	if err == nil {
		syscall.CloseOnExec(socket)
	}
	return socket, err
}

// holdPort binds a port on every address, and never listens. Package net would share it through SO_REUSEADDR.
func holdPort(udp bool, port int) (io.Closer, error) {
	kind := syscall.SOCK_STREAM
	if udp {
		kind = syscall.SOCK_DGRAM
	}
	var address syscall.Sockaddr = &syscall.SockaddrInet6{Port: port}
	socket, err := openSocket(syscall.AF_INET6, kind)
	if err == nil {
		err = syscall.SetsockoptInt(socket, syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY, 0)
	} else {
		address = &syscall.SockaddrInet4{Port: port}
		if socket, err = openSocket(syscall.AF_INET, kind); err != nil {
			return nil, err
		}
	}
	if err == nil {
		// Nobody reads what is sent to it over loopback.
		_ = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_RCVBUF, 1)
		err = syscall.Bind(socket, address)
	}
	if err != nil {
		_ = syscall.Close(socket)
		return nil, err
	}
	return os.NewFile(uintptr(socket), "published port"), nil
}

// notOwn are the kernel's ways of saying that an address is another machine's, or nobody's.
var notOwn = []error{syscall.EADDRNOTAVAIL, syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EINVAL, syscall.EACCES, syscall.EAFNOSUPPORT}

// isOwnAddress asks the kernel each time, which sends nothing and takes microseconds. A list would go stale,
// and reading one takes longer with every sandbox. If the kernel does not say, the address counts as the host's.
func isOwnAddress(address netip.Addr) bool {
	own, err := routesToItself(address.Unmap())
	return own || err != nil && !slices.ContainsFunc(notOwn, func(reason error) bool { return errors.Is(err, reason) })
}

func routesToItself(address netip.Addr) (bool, error) {
	const discardPort = 9
	family := syscall.AF_INET6
	if address.Is4() {
		family = syscall.AF_INET
	}
	socket, err := openSocket(family, syscall.SOCK_DGRAM)
	if err != nil {
		return false, err
	}
	defer func() { _ = syscall.Close(socket) }()
	if address.Is4() {
		// With ip_nonlocal_bind any address can be bound, but only the host's own can be a source.
		if err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: address.As4()}); err == nil {
			err = syscall.Connect(socket, &syscall.SockaddrInet4{Addr: address.As4(), Port: discardPort})
		}
		return err == nil, err
	}
	// IPv6 takes the destination itself as the source, if the host has it.
	if err := syscall.Connect(socket, &syscall.SockaddrInet6{Addr: address.As16(), Port: discardPort}); err != nil {
		return false, err
	}
	source, err := syscall.Getsockname(socket)
	chosen, _ := source.(*syscall.SockaddrInet6)
	return chosen != nil && chosen.Addr == address.As16(), err
}
