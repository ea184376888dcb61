package egress

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"time"
)

const (
	maxSockets           = 32768
	maxSocketsPerSandbox = 2048
	// A socket that is copied in bulk has a pipe beside it, and the daemon has other work.
	descriptorsPerSocket = 6
	handshakesPerSandbox = 16
)

// limits keep one sandbox's flood from taking what the others and the daemon need.
type limits struct {
	// These are charged to an address, since they are taken before the sandbox is known.
	queries, dnsStreams, arrivals *quota
	// These are charged to a UID. A proxied flow has two sockets.
	sockets, requests *quota
	// streams are the requests in HTTP/2, each of which can hold its windows in memory.
	streams *quota
	// wideStreams are those of them whose window suits a download from far away.
	wideStreams *quota
	handshakes  gate
	// head is the time for a request's head, and silence that for a first byte.
	head, silence time.Duration
}

func newLimits() limits {
	sockets := maxSockets
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		sockets = int(min(files.Cur/descriptorsPerSocket, maxSockets))
	}
	return limits{
		queries:     newQuota("DNS queries", 128, sockets/4),
		dnsStreams:  newQuota("DNS connections", 32, sockets/16),
		arrivals:    newQuota("new connections", maxSocketsPerSandbox/2, sockets/2),
		sockets:     newQuota("proxied sockets", maxSocketsPerSandbox, sockets),
		requests:    newQuota("HTTP/1 requests", 512, 8192),
		streams:     newQuota("HTTP/2 requests", 256, 2048),
		wideStreams: newQuota("HTTP/2 requests with a wide window", 16, 256),
		head:        headerTimeout,
		silence:     silenceTimeout,
	}
}

// quota counts what each holder has. Its last quarter is kept for those that have little.
type quota struct {
	subject   string
	each, all int

	mu    sync.Mutex
	held  map[string]int
	total int
}

func newQuota(subject string, each, all int) *quota {
	return &quota{subject: subject, each: min(each, all/2), all: all, held: map[string]int{}}
}

func (q *quota) take(holder string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.held[holder]
	if held >= q.each || q.total >= q.all || q.total >= q.all*3/4 && held > q.each/32 {
		return false
	}
	q.held[holder]++
	q.total++
	return true
}

func (q *quota) release(holder string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total--
	if q.held[holder]--; q.held[holder] == 0 {
		delete(q.held, holder)
	}
}

func (q *quota) rule() string {
	return fmt.Sprintf("a sandbox may have %d %s at once, and fewer while the host is busy", q.each, q.subject)
}

// gate makes a sandbox's TLS handshakes queue behind each other, and not in front of other sandboxes' work.
type gate struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	users int
	turns chan struct{}
}

func (g *gate) pass(ctx context.Context, holder string, work func() error) error {
	g.mu.Lock()
	q := g.queues[holder]
	if q == nil {
		q = &queue{turns: make(chan struct{}, handshakesPerSandbox)}
		put(&g.queues, holder, q)
	}
	q.users++
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if q.users--; q.users == 0 {
			delete(g.queues, holder)
		}
	}()
	select {
	case q.turns <- struct{}{}:
		defer func() { <-q.turns }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func put[K comparable, V any](entries *map[K]V, key K, value V) {
	if *entries == nil {
		*entries = map[K]V{}
	}
	(*entries)[key] = value
}

// makeRoom removes an entry at random from a map that is full.
func makeRoom[K comparable, V any](entries map[K]V, limit int) (removed V) {
	if len(entries) >= limit {
		for key, value := range entries {
			delete(entries, key)
			return value
		}
	}
	return removed
}
