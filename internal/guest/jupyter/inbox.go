package jupyter

import (
	"crypto/rand"
	"strings"
	"sync"
	"syscall"
)

// maxBacklogBytes is how far a kernel may run ahead of its client.
const maxBacklogBytes = 1 << 20

// An inbox holds the messages about the current request, and drops all others.
//
// ZeroMQ's publisher never waits: it discards what a slow subscriber has not taken.
// So while the inbox is full, the kernel's processes are stopped.
type inbox struct {
	process Process
	// filled has a token whenever there may be messages.
	filled chan struct{}

	mu sync.Mutex
	// request starts the ids of the requests that are awaited. It is empty if none is.
	request  string
	messages []Message
	bytes    int64
	// emptied is nil unless the kernel is stopped.
	emptied chan struct{}
}

// open returns the id for a new request.
func (b *inbox) open() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.request = rand.Text()
	return b.request
}

func (b *inbox) shut() {
	b.mu.Lock()
	b.request = ""
	b.mu.Unlock()
	b.take()
}

// put returns once there is room for another message.
func (b *inbox) put(m Message) {
	b.mu.Lock()
	if b.request == "" || !strings.HasPrefix(m.parent, b.request) {
		b.mu.Unlock()
		return
	}
	if b.bytes > maxBacklogBytes && b.emptied == nil {
		b.emptied = make(chan struct{})
		b.process.Signal(syscall.SIGSTOP)
	}
	b.messages, b.bytes = append(b.messages, m), b.bytes+m.Size
	emptied := b.emptied
	b.mu.Unlock()
	select {
	case b.filled <- struct{}{}:
	default:
	}
	if emptied != nil {
		<-emptied
	}
}

func (b *inbox) take() []Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.messages
	b.messages, b.bytes = nil, 0
	if b.emptied != nil {
		b.process.Signal(syscall.SIGCONT)
		close(b.emptied)
		b.emptied = nil
	}
	return taken
}
