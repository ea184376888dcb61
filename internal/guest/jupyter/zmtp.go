package jupyter

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"sync"
)

const (
	// MaxMessageBytes bounds one message from a kernel. The content of a larger one is left unread.
	MaxMessageBytes = 64 << 20
	// maxFrames leaves room for a message's six and the routing before them. Binary buffers follow, and are not used.
	maxFrames = 16

	moreFlag, longFlag, commandFlag = 1, 2, 4
)

// A socket is the connecting end of ZMTP 3.0 without security, which is all of ZeroMQ that a client of kernels needs.
// The libraries allocate whatever size a peer announces, and would add to the start of every sandbox.
type socket struct {
	net.Conn
	reader  *bufio.Reader
	sending sync.Mutex
}

// greet makes conn a socket of a kind such as DEALER.
func greet(conn net.Conn, kind string) (*socket, error) {
	s := &socket{Conn: conn, reader: bufio.NewReader(conn)}
	const mechanismAt, mechanism = 12, "NULL"
	ours, theirs := [64]byte{0: 0xff, 9: 0x7f, 10: 3}, [64]byte{}
	copy(ours[mechanismAt:], mechanism)
	if _, err := conn.Write(ours[:]); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(s.reader, theirs[:]); err != nil {
		return nil, err
	}
	if theirs[0] != ours[0] || theirs[10] < ours[10] || !bytes.HasPrefix(theirs[mechanismAt:], []byte(mechanism)) {
		return nil, errors.New("it does not speak ZMTP 3 without encryption")
	}
	ready := append(binary.BigEndian.AppendUint32([]byte("\x05READY\x0bSocket-Type"), uint32(len(kind))), kind...)
	if _, err := conn.Write(appendFrame(nil, commandFlag, ready)); err != nil {
		return nil, err
	}
	_, answer, _, err := s.readFrame(math.MaxUint16)
	if err == nil && !bytes.HasPrefix(answer, []byte("\x05READY")) {
		err = errors.New("it refused the connection")
	}
	return s, err
}

func appendFrame(to []byte, flags byte, body []byte) []byte {
	if len(body) > math.MaxUint8 {
		return append(binary.BigEndian.AppendUint64(append(to, flags|longFlag), uint64(len(body))), body...)
	}
	return append(append(to, flags, byte(len(body))), body...)
}

// send takes one write, so that the kernel wakes once.
func (s *socket) send(frames ...[]byte) error {
	var wire []byte
	for _, frame := range frames[:len(frames)-1] {
		wire = appendFrame(wire, moreFlag, frame)
	}
	s.sending.Lock()
	defer s.sending.Unlock()
	_, err := s.Write(appendFrame(wire, 0, frames[len(frames)-1]))
	return err
}

// receive returns the next message and its size. A frame that it had no room for is nil.
func (s *socket) receive() (frames [][]byte, size int64, err error) {
	for {
		flags, body, length, err := s.readFrame(MaxMessageBytes - size)
		if err != nil {
			return nil, 0, err
		}
		if flags&commandFlag != 0 {
			continue
		}
		if size += length; len(frames) < maxFrames {
			frames = append(frames, body)
		}
		if flags&moreFlag == 0 {
			return frames, size, nil
		}
	}
}

func (s *socket) readFrame(room int64) (flags byte, body []byte, length int64, err error) {
	var head [9]byte
	if _, err = io.ReadFull(s.reader, head[:2]); err != nil {
		return 0, nil, 0, err
	}
	if flags, length = head[0], int64(head[1]); flags&longFlag != 0 {
		if _, err = io.ReadFull(s.reader, head[2:]); err != nil {
			return 0, nil, 0, err
		}
		length = int64(min(binary.BigEndian.Uint64(head[1:]), math.MaxInt64))
	}
	if length > room {
		_, err = io.CopyN(io.Discard, s.reader, length)
		return flags, nil, length, err
	}
	body = make([]byte, length)
	_, err = io.ReadFull(s.reader, body)
	return flags, body, length, err
}
