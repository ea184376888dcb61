package gateway

import (
	"encoding/binary"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	defaultKeepalive = 90 * time.Second
	frameHeaderBytes = 5
)

// keepaliveEvents are what the agent says on each of its streams when it has nothing to say.
var keepaliveEvents = map[string]string{
	"/process.Process/Start":          `{"event":{"keepalive":{}}}`,
	"/process.Process/Connect":        `{"event":{"keepalive":{}}}`,
	"/filesystem.Filesystem/WatchDir": `{"keepalive":{}}`,
}

// standIn sends a stream's keepalives while the agent is frozen. Without them,
// clients and proxies would give up on the stream some minutes into a pause.
type standIn struct {
	http.ResponseWriter
	isFrozen func() bool
	frame    []byte
	interval time.Duration
	// byLine is set if the frames are lines.
	byLine bool

	mu sync.Mutex
	// timer is set by the first write, since a stream must begin with its start event.
	timer *time.Timer
	// header holds what has passed of the current frame's header, and left counts the rest of its body.
	header  []byte
	left    int64
	ended   bool
	midLine bool
}

// newStandIn is nil for a request that is not for a stream of JSON events.
func newStandIn(w http.ResponseWriter, r *http.Request, isFrozen func() bool) *standIn {
	event, isStream := keepaliveEvents[r.URL.Path]
	if !isStream || r.Header.Get("Content-Type") != "application/connect+json" {
		return nil
	}
	s := &standIn{ResponseWriter: w, isFrozen: isFrozen, interval: defaultKeepalive}
	s.frame = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(event))), event...)
	if asked, err := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && asked > 0 {
		s.interval = time.Duration(asked) * time.Second
	}
	return s
}

func (s *standIn) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.byLine {
		s.followFrames(data)
	} else if len(data) > 0 {
		s.midLine = data[len(data)-1] != '\n'
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(s.interval, s.ping)
	} else {
		s.timer.Reset(s.interval)
	}
	return s.ResponseWriter.Write(data)
}

func (s *standIn) followFrames(data []byte) {
	for rest := data; len(rest) > 0; {
		if s.left > 0 {
			passed := min(s.left, int64(len(rest)))
			s.left, rest = s.left-passed, rest[passed:]
			continue
		}
		if s.header, rest = append(s.header, rest[0]), rest[1:]; len(s.header) == frameHeaderBytes {
			const endOfStream = 2
			s.ended = s.ended || s.header[0]&endOfStream != 0
			s.header, s.left = s.header[:0], int64(binary.BigEndian.Uint32(s.header[1:]))
		}
	}
}

// FlushError is what http.ResponseController calls.
func (s *standIn) FlushError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *standIn) ping() {
	frozen := s.isFrozen()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	if betweenFrames := len(s.header) == 0 && s.left == 0 && !s.midLine; frozen && betweenFrames {
		_, _ = s.ResponseWriter.Write(s.frame)
		_ = http.NewResponseController(s.ResponseWriter).Flush()
	}
	s.timer.Reset(s.interval)
}

func (s *standIn) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.timer != nil {
		s.timer.Stop()
	}
}
