package gateway

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"coppice.dev/coppice/internal/hostapi"
)

const (
	// logSilence is short enough for a proxy to keep the connection.
	logSilence = 15 * time.Second
	// lastEvent is the name and the id of the event that tells how a build ended.
	lastEvent = "end"
)

func (g *Gateway) listBuilds(c *gin.Context, who caller) *apiError {
	builds, refusal := g.retainedBuilds(c.Request.Context(), who.namespace)
	if refusal != nil {
		return refusal
	}
	if name := parseTemplateRef(who, c.Query("template")).name; name != "" {
		builds = slices.DeleteFunc(builds, func(build hostapi.Build) bool { return build.Template != name })
	}
	return replyWithPage(c, builds, positionOfBuild, func(page []hostapi.Build) any {
		infos := make([]buildInfo, len(page))
		for i, build := range page {
			infos[i] = buildInfoOf(build)
		}
		return infos
	})
}

func (g *Gateway) getBuild(c *gin.Context, who caller) *apiError {
	build, _, refusal := g.readBuild(c.Request.Context(), who, c.Param("build"), logPart{})
	if refusal != nil {
		return refusal
	}
	return reply(c, http.StatusOK, buildInfoOf(build))
}

func (g *Gateway) buildLogs(c *gin.Context, who caller) *apiError {
	q := &query{c: c}
	part := logPart{offset: int(q.number("offset", 0, math.MaxInt32, 0)), limit: int(q.number("limit", 1, maxLogPage, maxLogPage))}
	var wait time.Duration
	if q.choice("wait", "false", "true") == "true" {
		wait = logSilence
	}
	if q.refusal != nil {
		return q.refusal
	}
	build, entries, refusal := g.awaitEntries(c.Request.Context(), who, c.Param("build"), part, wait)
	if refusal != nil {
		return refusal
	}
	return reply(c, http.StatusOK, struct {
		buildInfo
		Entries    []hostapi.BuildEntry `json:"entries"`
		NextOffset int                  `json:"nextOffset"`
	}{buildInfoOf(build), append([]hostapi.BuildEntry{}, entries...), part.offset + len(entries)})
}

// buildEvents streams the log as server-sent events. An event's id is the offset of the next.
func (g *Gateway) buildEvents(c *gin.Context, who caller) *apiError {
	ctx, id, part := c.Request.Context(), c.Param("build"), logPart{limit: maxLogPage}
	switch seen := c.GetHeader("Last-Event-ID"); seen {
	case "":
	case lastEvent:
		// This alone stops an EventSource from coming back.
		c.Status(http.StatusNoContent)
		return nil
	default:
		offset, err := strconv.ParseUint(seen, 10, 31)
		if err != nil {
			return badRequest("Last-Event-ID must be the id of an event of this stream, not %.64q", seen)
		}
		part.offset = int(offset)
	}
	build, entries, refusal := g.readBuild(ctx, who, id, part)
	if refusal != nil {
		return refusal
	}
	c.Header("Content-Type", "text/event-stream")
	c.Header("Cache-Control", "no-store")
	stream := pacedReply{c.Writer}
	// A stream that breaks off has no last event, and its client resumes.
	for refusal == nil && ctx.Err() == nil {
		for _, entry := range entries {
			part.offset++
			writeEvent(stream, strconv.Itoa(part.offset), "log", entry)
		}
		if hasEnded(build) && len(entries) < part.limit {
			writeEvent(stream, lastEvent, lastEvent, buildInfoOf(build))
			break
		}
		if len(entries) == 0 {
			_, _ = io.WriteString(stream, ": waiting\n\n")
		}
		c.Writer.Flush()
		build, entries, refusal = g.awaitEntries(ctx, who, id, part, logSilence)
	}
	return nil
}

// writeEvent need not report a failure, which ends the request's context.
func writeEvent(to io.Writer, id, name string, value any) {
	// JSON has no line break, so a sandbox's output cannot pose as an event.
	data, _ := json.Marshal(value)
	_, _ = fmt.Fprintf(to, "id: %s\nevent: %s\ndata: %s\n\n", id, name, data)
}
