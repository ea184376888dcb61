package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	"github.com/gin-gonic/gin"

	"coppice.dev/coppice/internal/agentapi"
)

const (
	eventStream = "text/event-stream"
	jsonLines   = "application/x-ndjson"

	maxGitOutputBytes = 16 << 20
	maxGitLines       = 100_000
	maxGitLineBytes   = 4096
	causeLines        = 6
)

var (
	// gitChatter matches the lines that explain no failure.
	gitChatter = regexp.MustCompile(`^(Cloning into |(remote: )?[A-Z][a-z ]+: +\d+(%|,|$)|remote: Total )`)
	// A submodule's address, or one that the user's own configuration rewrote, may hold credentials too.
	userInAddress = regexp.MustCompile(`(https?://)[^/@\s]+@`)
)

// cloneProgress takes git's stderr, which may be hostile. It keeps the last lines, and streams all of them if asked.
type cloneProgress struct {
	c *gin.Context
	// format is the stream's content type, or empty.
	format string
	hider  agentapi.Hider

	begun        bool
	bytes, lines int
	line         []byte
	last         []string
}

type cloneEvent struct {
	// Type is progress, and at the end done or error.
	Type      string `json:"type"`
	Message   string `json:"message,omitempty"`
	Code      int    `json:"code,omitempty"`
	ErrorCode string `json:"error_code,omitempty"`
	*cloneResult
}

func newCloneProgress(c *gin.Context, stream bool, hider agentapi.Hider) *cloneProgress {
	p := &cloneProgress{c: c, hider: hider}
	switch accepted := c.GetHeader("Accept"); {
	case strings.Contains(accepted, eventStream):
		p.format = eventStream
	case stream || strings.Contains(accepted, jsonLines):
		p.format = jsonLines
	}
	return p
}

func (p *cloneProgress) streams() bool { return p.format != "" }

func (p *cloneProgress) Write(data []byte) (int, error) {
	if p.bytes += len(data); p.bytes > maxGitOutputBytes || p.lines > maxGitLines {
		return 0, errCloneFlood
	}
	for _, b := range data {
		if b == '\n' || b == '\r' {
			p.endLine()
		} else if len(p.line) < maxGitLineBytes {
			p.line = append(p.line, b)
		}
	}
	return len(data), nil
}

func (p *cloneProgress) endLine() {
	if len(p.line) == 0 {
		return
	}
	text := strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, userInAddress.ReplaceAllString(p.hider.Replace(string(p.line)), "$1")))
	p.line, p.lines = p.line[:0], p.lines+1
	if text == "" {
		return
	}
	if !gitChatter.MatchString(text) {
		p.last = append(p.last[max(len(p.last)+1-causeLines, 0):], fmt.Sprintf("%.400s", text))
	}
	if p.streams() {
		p.send(cloneEvent{Type: "progress", Message: text})
	}
}

// cause is git's last words.
func (p *cloneProgress) cause() string {
	p.endLine()
	return strings.Join(p.last, "\n")
}

// send leaves a failure to the request's context, which then calls the clone off.
func (p *cloneProgress) send(event cloneEvent) {
	w := p.c.Writer
	if !p.begun {
		p.begun = true
		w.Header().Set("Content-Type", p.format)
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Accel-Buffering", "no")
	}
	encoded, _ := json.Marshal(event)
	if p.format == eventStream {
		encoded = fmt.Appendf(nil, "event: %s\ndata: %s\n", event.Type, encoded)
	}
	if _, err := (pacedReply{w}).Write(append(encoded, '\n')); err == nil {
		w.Flush()
	}
}

// finish answers with a status of its own, unless the stream has begun.
func (p *cloneProgress) finish(result *cloneResult, refusal *apiError) *apiError {
	switch {
	case refusal != nil && !p.begun:
		return refusal
	case refusal != nil:
		p.send(cloneEvent{Type: "error", Message: refusal.Message, Code: refusal.Code, ErrorCode: refusal.ErrorCode})
	case p.streams():
		p.send(cloneEvent{Type: "done", cloneResult: result})
	default:
		return reply(p.c, http.StatusOK, result)
	}
	return nil
}
