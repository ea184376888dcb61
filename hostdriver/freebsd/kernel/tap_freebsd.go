package kernel

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

type nativeTap struct {
	fd     int
	buffer []byte
}

func (t *nativeTap) ioctl(request uintptr, argument unsafe.Pointer) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.fd), request, uintptr(argument))
	return errnoOf(errno)
}

func (Native) Tap(name string, snap int) (Tap, error) {
	fd, err := unix.Open("/dev/bpf", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, errnoOf(err)
	}
	tap, size := &nativeTap{fd: fd}, uint32(512<<10)
	program := unix.BpfProgram{Len: 1, Insns: &unix.BpfInsn{Code: unix.BPF_RET | unix.BPF_K, K: uint32(snap)}}
	var ifreq [32]byte
	copy(ifreq[:unix.IFNAMSIZ-1], name)
	// The kernel writes back the size that it grants, which each read must then ask for.
	err = errors.Join(tap.ioctl(unix.BIOCSBLEN, unsafe.Pointer(&size)), tap.ioctl(unix.BIOCSETF, unsafe.Pointer(&program)), tap.ioctl(unix.BIOCSETIF, unsafe.Pointer(&ifreq)))
	if err != nil {
		return nil, errors.Join(err, tap.Close())
	}
	tap.buffer = make([]byte, size)
	return tap, nil
}

func (t *nativeTap) Read() ([]byte, uint32, error) {
	size, err := uninterrupted(unix.Read, t.fd, t.buffer)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return nil, 0, errnoOf(err)
	}
	var stats unix.BpfStat
	err = t.ioctl(unix.BIOCGSTATS, unsafe.Pointer(&stats))
	return t.buffer[:max(size, 0)], stats.Drop, err
}

func (t *nativeTap) Close() error { return errnoOf(unix.Close(t.fd)) }
