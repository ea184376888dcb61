//go:build linux

package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// stampMark is given to each IPv6 packet from a sandbox before the firewall sees it, and our rules replace it. The guard blocks a packet
// that still has it. Any program can send IPv6 from a link-local or a forged address, by which the guard would not know it.
const stampMark = 0xc0cc0000

// stampProgram is a BPF classifier that sets the mark. All links share it.
var stampProgram = sync.OnceValues(func() (fd int, err error) {
	const markOffset, intoContext = 8, 1
	var code []byte
	for _, instruction := range []struct {
		operation, registers uint8
		offset               uint16
		value                uint32
	}{
		{unix.BPF_ALU | unix.BPF_MOV | unix.BPF_K, 0, 0, stampMark},
		{unix.BPF_STX | unix.BPF_MEM | unix.BPF_W, intoContext, markOffset, 0},
		{unix.BPF_ALU | unix.BPF_MOV | unix.BPF_K, 0, 0, uint32(netlink.TC_ACT_OK)},
		{unix.BPF_JMP | unix.BPF_EXIT, 0, 0, 0},
	} {
		code = binary.NativeEndian.AppendUint16(append(code, instruction.operation, instruction.registers), instruction.offset)
		code = binary.NativeEndian.AppendUint32(code, instruction.value)
	}
	// The program calls nothing, so it needs no licence.
	licence := []byte{0}
	var pinned runtime.Pinner
	defer pinned.Unpin()
	pinned.Pin(&code[0])
	pinned.Pin(&licence[0])
	request := struct {
		kind, instructions uint32
		code, licence      uint64
	}{unix.BPF_PROG_TYPE_SCHED_CLS, uint32(len(code) / 8), uint64(uintptr(unsafe.Pointer(&code[0]))), uint64(uintptr(unsafe.Pointer(&licence[0])))}
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request))
		// The verifier gives up when a signal comes.
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EAGAIN {
			return -1, fmt.Errorf("%w: %w", errNoStamp, errno)
		}
	}
})

var errNoStamp = errors.New("the kernel has no BPF classifier for a link")

// stamp is quick on a link that is still down.
func stamp(handle *netlink.Handle, index int) error {
	program, err := stampProgram()
	if err != nil {
		return err
	}
	ingress := netlink.MakeHandle(0xffff, 0)
	if err = handle.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: ingress, Parent: netlink.HANDLE_INGRESS}}); err == nil {
		err = handle.FilterAdd(&netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: ingress, Priority: 1, Protocol: unix.ETH_P_IPV6},
			Fd:          program, Name: "coppice", DirectAction: true,
		})
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("%w: %w", errNoStamp, err)
	}
	return err
}
