package agentapi

import (
	"encoding/binary"
	"errors"
	"io"
)

const (
	// SignerPath takes GET with ?name=N and "Upgrade: tcp". It answers 101 once SignerSocket(N) listens, and then
	// sends the requests of ssh-agent's protocol that arrive there, one at a time. The socket goes with the connection.
	SignerPath = Prefix + "signer"

	// maxSignerMessageBytes bounds a request or a reply on that connection.
	maxSignerMessageBytes = 16 << 10
)

// SignerSocket is where the socket of a name, made of letters and digits, appears.
func SignerSocket(name string) string {
	return MemoryDir + "/signer-" + name
}

// ReadSignerMessage returns a message without its length. It is never empty.
func ReadSignerMessage(r io.Reader) ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size == 0 || size > maxSignerMessageBytes {
		return nil, errors.New("a message to or from the signer is empty or too long")
	}
	message := make([]byte, size)
	_, err := io.ReadFull(r, message)
	return message, err
}

// WriteSignerMessage puts its length before a message.
func WriteSignerMessage(w io.Writer, message []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
	return err
}
