//go:build linux

package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// More of sys/sys/errno.h.
const (
	e2big kernel.Errno = 7
	eloop kernel.Errno = 62
)

// errnoOf translates the failure of a Linux call.
func errnoOf(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return err
	case errno == unix.ELOOP:
		return eloop
	case errno == unix.ENAMETOOLONG:
		return kernel.ENAMETOOLONG
	case errno <= unix.ERANGE && errno != unix.EAGAIN:
		return kernel.Errno(errno)
	}
	return err
}

// options are the iovecs of jail_set, jail_get and nmount.
type options struct {
	names  []string
	values map[string][]byte
	// made is the mount that they are for.
	made *mount
}

// readOptions follows vfs_buildopts in sys/kern/vfs_mount.c. Of a name and its repeat or negation, the last counts.
func readOptions(iovecs [][]byte) (options, error) {
	const maxBytes = 64 << 10
	o := options{values: map[string][]byte{}}
	if len(iovecs)%2 != 0 || len(bytes.Join(iovecs, nil)) > maxBytes {
		return o, kernel.EINVAL
	}
	for pair := range slices.Chunk(iovecs, 2) {
		name, ok := text(pair[0])
		if !ok {
			return o, kernel.EINVAL
		}
		o.names = append(slices.DeleteFunc(o.names, func(old string) bool { return old == name || old == negation(name) }), name)
		delete(o.values, negation(name))
		o.values[name] = pair[1]
	}
	return o, nil
}

// negation adds or removes the "no" that starts a name's last part.
func negation(name string) string {
	at := strings.LastIndexByte(name, '.') + 1
	if rest, negative := strings.CutPrefix(name[at:], "no"); negative {
		return name[:at] + rest
	}
	return name[:at] + "no" + name[at:]
}

// text fails unless the last byte is a NUL.
func text(value []byte) (string, bool) {
	before, _, _ := bytes.Cut(value, []byte{0})
	return string(before), len(value) > 0 && value[len(value)-1] == 0
}

func cInt(value int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(value)) }

func intOf(value []byte) int { return int(int32(binary.NativeEndian.Uint32(value))) }

func (o options) has(name string) bool {
	_, given := o.values[name]
	return given
}

// refuse explains an error in errmsg, as vfs_opterror does.
func (o options) refuse(errno kernel.Errno, format string, args ...any) error {
	if buffer := o.values["errmsg"]; len(buffer) > 0 {
		buffer[copy(buffer[:len(buffer)-1], fmt.Sprintf(format, args...))] = 0
	}
	return errno
}
