//go:build linux

package network

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"syscall"

	"golang.org/x/sys/unix"
)

// watch gets the kernel's notice of each change to nftables but our own. So no edit
// is missed, however small, and a look costs one system call however large the table is.
type watch struct {
	*channel
	table string
}

func openWatch(table string, own *channel) (watch, error) {
	address, err := unix.Getsockname(own.fd)
	if err != nil {
		return watch{}, err
	}
	notices, err := openChannel(1 << (unix.NFNLGRP_NFTABLES - 1))
	if err != nil {
		return watch{}, err
	}
	// A notice's header names the socket that made the change. The filter loads it as big-endian.
	const senderOffset = 12
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: senderOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(word(address.(*unix.SockaddrNetlink).Pid)), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K},
		{Code: unix.BPF_RET | unix.BPF_K, K: math.MaxUint32},
	}
	if err := unix.SetsockoptSockFprog(notices.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}); err != nil {
		notices.close()
		return watch{}, err
	}
	return watch{notices, table}, nil
}

// edited is whether another program has changed the table since the last call, or may have.
func (w watch) edited() (edited bool, err error) {
	name := text(unix.NFTA_TABLE_NAME, w.table)
	err = w.drain(func(m syscall.NetlinkMessage) {
		edited = edited || len(m.Data) > genericHeader && m.Data[0] == unix.NFPROTO_INET && bytes.HasPrefix(m.Data[genericHeader:], name)
	})
	if errors.Is(err, unix.ENOBUFS) {
		return true, nil
	}
	return edited, err
}
