package guest

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"syscall"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
)

// A frameKind begins each frame between the agent and its worker. A length and a payload follow.
type frameKind byte

// Each transfer has a link of its own, whose far end goes to the worker in a linkFrame.
// The agent sends one order on it, and from then on only answers.
const (
	linkFrame     frameKind = iota // Carries a socket.
	downloadFrame                  // A downloadOrder. Carries the file.
	uploadFrame                    // An uploadFormat.

	headFrame // A download's responseHead.
	dataFrame // Part of a body, in either direction.

	readFrame   // Asks for a dataFrame or a lastFrame.
	lastFrame   // The end of an upload's body, which may be empty.
	beginFrame  // A name. Asks for a doneFrame with the path.
	openFrame   // Asks for a doneFrame that carries the file.
	finishFrame // Asks for a doneFrame.

	doneFrame   // Success of a request, or of the whole order.
	failedFrame // A wireError in place of any answer, or of the whole order's doneFrame.
)

const (
	frameHeaderBytes = 5
	// maxFrameBytes has room for a request's headers, however they are escaped.
	maxFrameBytes = 8 * maxHeaderBytes
	// joinedFrameBytes is the most that is worth copying to save a system call.
	joinedFrameBytes = 4 << 10
	noFile           = -1
	linkName         = "link"
)

// A downloadOrder has its path as bytes and its time as numbers, since JSON refuses or alters some of each.
type downloadOrder struct {
	Method               string
	Header               http.Header
	Path                 []byte
	Size                 int64
	Seconds, Nanoseconds int64
}

type responseHead struct {
	Status int
	Header http.Header
}

// A wireError keeps what decides a reply's status.
type wireError struct {
	Code    connect.Code
	Message string
	Errno   syscall.Errno
}

func (e *wireError) Error() string { return e.Message }
func (e *wireError) Unwrap() error { return e.Errno }

// A link is one end of a socket pair. One goroutine uses it at a time.
type link struct {
	socket *os.File
	// takesFiles is false in the agent, which accepts no descriptor from its worker.
	takesFiles bool
	// received is the descriptor that came with the last frame.
	received int
	buffer   []byte
}

// newLink returns the agent's end, and the worker's for the caller to pass on and close.
func newLink(confinement Confinement) (*link, int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	for _, end := range ends {
		// FreeBSD's default holds less than one chunk. A refusal costs only speed.
		_ = unix.SetsockoptInt(end, unix.SOL_SOCKET, unix.SO_SNDBUF, 2*transferBufferBytes)
		_ = unix.SetsockoptInt(end, unix.SOL_SOCKET, unix.SO_RCVBUF, 2*transferBufferBytes)
	}
	if err := confinement.LimitToMessages(ends[1]); err != nil {
		return nil, 0, errors.Join(err, unix.Close(ends[0]), unix.Close(ends[1]))
	}
	return linkOn(os.NewFile(uintptr(ends[0]), linkName), false), ends[1], nil
}

func linkOn(socket *os.File, takesFiles bool) *link {
	return &link{socket: socket, takesFiles: takesFiles, received: noFile}
}

func (l *link) close() {
	l.dropReceived()
	_ = l.socket.Close()
}

// send passes a copy of the descriptor fd along, unless that is noFile.
func (l *link) send(kind frameKind, payload []byte, fd int) (err error) {
	first := binary.NativeEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload)))
	if len(payload) <= joinedFrameBytes {
		first, payload = append(first, payload...), nil
	}
	if fd != noFile {
		if first, err = l.sendRights(first, fd); err != nil {
			return err
		}
	}
	for _, part := range [][]byte{first, payload} {
		if len(part) > 0 && err == nil {
			_, err = l.socket.Write(part)
		}
	}
	return err
}

// sendRights returns the part of data that is yet to be sent.
func (l *link) sendRights(data []byte, fd int) ([]byte, error) {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var n int
	waitErr := raw.Write(func(socket uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, err = unix.SendmsgN(int(socket), data, unix.UnixRights(fd), nil, 0)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return data[max(n, 0):], cmp.Or(waitErr, err)
}

func (l *link) sendJSON(kind frameKind, value any, fd int) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return l.send(kind, payload, fd)
}

// sendOutcome sends a doneFrame, or a failedFrame if outcome is an error.
func (l *link) sendOutcome(outcome error, payload []byte, fd int) error {
	if outcome == nil {
		return l.send(doneFrame, payload, fd)
	}
	sent := wireError{Message: outcome.Error()}
	sent.Errno, _ = errors.AsType[syscall.Errno](outcome)
	if coded, ok := errors.AsType[*connect.Error](outcome); ok {
		sent.Code, sent.Message = coded.Code(), coded.Message()
	}
	return l.sendJSON(failedFrame, sent, noFile)
}

func decodeFailure(payload []byte) error {
	var failed wireError
	if err := json.Unmarshal(payload, &failed); err != nil {
		return err
	}
	if failed.Code != 0 {
		return connect.NewError(failed.Code, &failed)
	}
	return &failed
}

// next returns a frame whose payload lasts until the following call.
func (l *link) next() (frameKind, []byte, error) {
	l.dropReceived()
	var header [frameHeaderBytes]byte
	var n int
	var err error
	if l.takesFiles {
		n, err = l.receiveRights(header[:])
	}
	if err == nil {
		_, err = io.ReadFull(l.socket, header[n:])
	}
	if err != nil {
		return 0, nil, err
	}
	size := int(binary.NativeEndian.Uint32(header[1:]))
	if size > maxFrameBytes {
		return 0, nil, errors.New("a frame is too long")
	}
	if size > len(l.buffer) {
		l.buffer = make([]byte, size)
	}
	_, err = io.ReadFull(l.socket, l.buffer[:size])
	return frameKind(header[0]), l.buffer[:size], err
}

func (l *link) receiveRights(data []byte) (int, error) {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	var n, controlBytes int
	waitErr := raw.Read(func(socket uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, controlBytes, _, _, err = unix.Recvmsg(int(socket), data, control, 0)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if err := cmp.Or(waitErr, err); err != nil {
		return 0, err
	}
	// A descriptor that the kernel had no room for is missed by whoever takes it.
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			l.received = fds[0]
		}
	}
	return n, nil
}

// take hands over the descriptor that came with the last frame.
func (l *link) take() (int, error) {
	fd := l.received
	if fd == noFile {
		return 0, errors.New("the file worker has too many open files")
	}
	l.received = noFile
	return fd, nil
}

func (l *link) dropReceived() {
	if l.received != noFile {
		_ = unix.Close(l.received)
		l.received = noFile
	}
}
