package gateway

import (
	"context"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
)

const defaultLogLimit = 1000

// logLevels run from least to most severe. The Python SDK fails on any other.
var logLevels = []string{"debug", "info", "warn", "error"}

type logEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Level     string            `json:"level"`
	Message   string            `json:"message"`
	Fields    map[string]string `json:"fields"`
}

// logLine is the older form, whose line is the whole entry as flat JSON.
type logLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"`
}

func (g *Gateway) logsV1(c *gin.Context, s *sandbox) *apiError {
	q := &query{c: c}
	start := q.number("start", 0, neverEnds.UnixMilli(), 0)
	limit := int(q.number("limit", 0, math.MaxInt32, defaultLogLimit))
	if q.refusal != nil {
		return q.refusal
	}
	entries, refusal := g.logOf(c.Request.Context(), s, time.UnixMilli(start))
	if refusal != nil {
		return refusal
	}
	entries = entries[:min(limit, len(entries))]
	lines := make([]logLine, len(entries))
	for i, entry := range entries {
		flat := maps.Clone(entry.Fields)
		flat["timestamp"], flat["level"], flat["message"] = entry.Timestamp.Format(time.RFC3339Nano), entry.Level, entry.Message
		line, _ := json.Marshal(flat) // A map of strings always encodes.
		lines[i] = logLine{entry.Timestamp, string(line)}
	}
	return reply(c, http.StatusOK, map[string]any{"logs": lines, "logEntries": entries})
}

func (g *Gateway) logsV2(c *gin.Context, s *sandbox) *apiError {
	q := &query{c: c}
	cursor := q.number("cursor", 0, neverEnds.UnixMilli(), -1)
	limit := int(q.number("limit", 0, math.MaxInt32, defaultLogLimit))
	backward := q.choice("direction", "forward", "backward") == "backward"
	leastLevel := slices.Index(logLevels, q.choice("level", logLevels...))
	search := c.Query("search")
	if q.refusal != nil {
		return q.refusal
	}
	since, until := max(cursor, 0), int64(math.MaxInt64)
	if backward && cursor >= 0 {
		since, until = 0, cursor
	}
	entries, refusal := g.logOf(c.Request.Context(), s, time.UnixMilli(since))
	if refusal != nil {
		return refusal
	}
	entries = slices.DeleteFunc(entries, func(entry logEntry) bool {
		return entry.Timestamp.UnixMilli() > until || slices.Index(logLevels, entry.Level) < leastLevel || !strings.Contains(entry.Message, search)
	})
	if backward {
		slices.Reverse(entries)
	}
	return reply(c, http.StatusOK, map[string]any{"logs": entries[:min(limit, len(entries))]})
}

func (g *Gateway) logOf(ctx context.Context, s *sandbox, since time.Time) ([]logEntry, *apiError) {
	ctx, cancel := context.WithTimeout(ctx, hostWait)
	defer cancel()
	retained, err := g.host.Logs(ctx, string(s.UID), since)
	if err != nil && !s.isStoppedByPause(err) {
		return nil, hostError(s, "log", err)
	}
	entries := make([]logEntry, len(retained))
	for i, entry := range retained {
		entries[i] = logEntry{entry.Time.UTC(), entry.Level, entry.Message, entry.Fields}
		if !slices.Contains(logLevels, entry.Level) {
			entries[i].Level = "info"
		}
		if entry.Fields == nil {
			entries[i].Fields = map[string]string{}
		}
	}
	return entries, nil
}
