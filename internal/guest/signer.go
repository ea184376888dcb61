package guest

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"

	"coppice.dev/coppice/internal/agentapi"
)

// serveSigner offers the default user an ssh-agent socket whose answers come from the host, which keeps the key.
func serveSigner(w http.ResponseWriter, r *http.Request, owner account) error {
	name := r.URL.Query().Get("name")
	if name == "" || strings.ContainsAny(name, "/\x00") {
		return invalid("name must be letters and digits")
	}
	root, err := openMemory()
	if err != nil {
		return fileFailure(err)
	}
	_ = root.Close()
	path := agentapi.SignerSocket(name)
	listener, err := net.Listen("unix", path)
	if err != nil {
		return fileFailure(err)
	}
	defer func() { _ = listener.Close() }()
	if err := errors.Join(os.Chmod(path, 0o600), os.Lchown(path, int(owner.uid), int(owner.gid))); err != nil {
		return fileFailure(err)
	}
	host, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = host.Close() }()
	if _, err := io.WriteString(host, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"); err != nil {
		return nil
	}
	relay := &signerRelay{host: host, replies: make(chan []byte, 1)}
	go relay.accept(listener)
	defer close(relay.replies)
	for {
		reply, err := agentapi.ReadSignerMessage(buffered)
		if err != nil {
			return nil
		}
		relay.replies <- reply
	}
}

// A signerRelay gives its clients turns on one connection to the host.
type signerRelay struct {
	turn sync.Mutex
	host net.Conn
	// replies is closed when the host has gone.
	replies chan []byte
}

func (s *signerRelay) accept(listener net.Listener) {
	clients := make(gate, maxSignerClients)
	for {
		clients.enter()
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer clients.leave()
			defer func() { _ = client.Close() }()
			for s.relayOne(client) {
			}
		}()
	}
}

func (s *signerRelay) relayOne(client net.Conn) bool {
	request, err := agentapi.ReadSignerMessage(client)
	if err != nil {
		return false
	}
	var reply []byte
	s.turn.Lock()
	if agentapi.WriteSignerMessage(s.host, request) == nil {
		reply = <-s.replies
	}
	s.turn.Unlock()
	return reply != nil && agentapi.WriteSignerMessage(client, reply) == nil
}
