package jupyter

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

const (
	overIPC, overTCP = "ipc", "tcp"
	// dialStep is the wait between looks for a socket that a starting kernel has yet to open.
	dialStep = 10 * time.Millisecond
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// An address is the content of a connection file.
type address struct {
	Transport string `json:"transport"`
	IP        string `json:"ip"`
	Shell     uint16 `json:"shell_port"`
	IOPub     uint16 `json:"iopub_port"`
	Stdin     uint16 `json:"stdin_port"`
	Control   uint16 `json:"control_port"`
	Heartbeat uint16 `json:"hb_port"`
	Key       signer `json:"key"`
	Scheme    string `json:"signature_scheme"`
}

// newAddress puts Unix sockets in dir, or finds free ports on loopback.
func newAddress(transport, dir string) (address, error) {
	a := address{transport, filepath.Join(dir, "socket"), 1, 2, 3, 4, 5, signer(rand.Text()), "hmac-sha256"}
	if transport == overIPC {
		return a, nil
	}
	a.IP = loopback.String()
	for _, port := range []*uint16{&a.Shell, &a.IOPub, &a.Stdin, &a.Control, &a.Heartbeat} {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback.AsSlice()})
		if err != nil {
			return a, err
		}
		// Held until all five are known, so that they differ.
		defer func() { _ = listener.Close() }()
		*port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
	}
	return a, nil
}

// write gives the owner the file's folder last, so that the path cannot change before then.
func (a address) write(path string, uid, gid int) error {
	text, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, text, 0o600), os.Chown(path, uid, gid), os.Chown(filepath.Dir(path), uid, gid))
}

// connect waits for the kernel to open a port, until ctx ends.
func (a address) connect(ctx context.Context, port uint16, kind string) (*socket, error) {
	conn, err := a.dial(ctx, port)
	for ; err != nil; conn, err = a.dial(ctx, port) {
		select {
		case <-time.After(dialStep):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	s, err := greet(conn, kind)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (a address) dial(ctx context.Context, port uint16) (net.Conn, error) {
	dialer, number := net.Dialer{KeepAlive: -1}, strconv.Itoa(int(port))
	if a.Transport == overTCP {
		return dialer.DialContext(ctx, "tcp4", net.JoinHostPort(a.IP, number))
	}
	if conn, err := dialer.DialContext(ctx, "unix", a.IP+"-"+number); err == nil {
		return conn, nil
	}
	// IRkernel, among others, spells the path as it would a TCP address.
	return dialer.DialContext(ctx, "unix", a.IP+":"+number)
}
