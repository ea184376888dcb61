package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

const messageBytes = 256

// Parameters are the names and values that jail_set(2), jail_get(2) and nmount(2) take, as alternating iovecs.
type Parameters [][]byte

// CString ends text with the NUL that the kernel counts in its length.
func CString(text string) []byte { return append([]byte(text), 0) }

// GoString is the text that the kernel wrote to a buffer.
func GoString(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

// Buffer adds a value as it is. jail_get fills it.
func (p Parameters) Buffer(name string, value []byte) Parameters {
	return append(p, CString(name), value)
}

// String adds text. nmount takes its numbers as text too.
func (p Parameters) String(name, value string) Parameters { return p.Buffer(name, CString(value)) }

// Int adds a C int.
func (p Parameters) Int(name string, value int32) Parameters {
	return p.Buffer(name, binary.NativeEndian.AppendUint32(nil, uint32(value)))
}

// Flag turns a boolean on. Only its presence counts, so turning one off takes its name with "no".
func (p Parameters) Flag(name string) Parameters { return p.Buffer(name, nil) }

// Call makes a system call, and adds the kernel's own explanation to its error.
func (p Parameters) Call(call func(iovecs [][]byte) error) error {
	message := make([]byte, messageBytes)
	err := call(p.Buffer("errmsg", message))
	if text := GoString(message); err != nil && text != "" {
		return fmt.Errorf("%s: %w", text, err)
	}
	return err
}

// Number reads a sysctl that is a boolean, an int or a long.
func Number(host Kernel, name string) (int64, error) {
	value, err := host.Sysctl(name)
	switch {
	case err != nil:
		return 0, fmt.Errorf("reading %s: %w", name, err)
	case len(value) == 1:
		return int64(value[0]), nil
	case len(value) == 4:
		return int64(binary.NativeEndian.Uint32(value)), nil
	case len(value) == 8:
		return int64(binary.NativeEndian.Uint64(value)), nil
	}
	return 0, fmt.Errorf("%s has %d bytes, and is no number", name, len(value))
}

// Said reports whether err is a tool's failure whose message holds text.
func Said(err error, text string) bool {
	exit, ok := errors.AsType[*ExitError](err)
	return ok && strings.Contains(exit.Stderr, text)
}
