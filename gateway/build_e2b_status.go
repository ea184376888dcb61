package gateway

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/hostapi"
)

type e2bLogEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Step      string    `json:"step,omitempty"`
}

// e2bLog reads the build that the path names, with steps numbered as its client gave them.
func (g *Gateway) e2bLog(c *gin.Context, who caller, part logPart) (hostapi.Build, []e2bLogEntry, *apiError) {
	build, retained, refusal := g.readBuild(c.Request.Context(), who, c.Param("build"), part)
	if refusal == nil && build.Template != parseTemplateRef(who, c.Param("id")).name {
		refusal = buildNotFound(c.Param("build"))
	}
	ticket, _ := g.buildTickets.find(who, build.ID)
	build.Step = clientStep(build.Step, ticket.addedSteps)
	entries := make([]e2bLogEntry, len(retained))
	for i, entry := range retained {
		entries[i] = e2bLogEntry{entry.Time.UTC(), entry.Level, entry.Message, clientStep(entry.Step, ticket.addedSteps)}
	}
	return build, entries, refusal
}

// clientStep counts the added steps as part of the source. SDKs go by the number to point at the line that failed.
func clientStep(step string, added int) string {
	number, err := strconv.Atoi(step)
	switch {
	case err != nil:
		return step
	case number <= added:
		return "base"
	}
	return strconv.Itoa(number - added)
}

func isBelow(level, least string) bool {
	return slices.Index(logLevels, level) < slices.Index(logLevels, least)
}

func (g *Gateway) e2bBuildStatus(c *gin.Context, who caller) *apiError {
	q := &query{c: c}
	// E2B's pages have 100 entries, but SDK 2.19.0 asks for no more once a build has ended.
	wanted := logPart{offset: int(q.number("logsOffset", 0, math.MaxInt32, 0)), limit: int(q.number("limit", 0, maxLogPage, maxLogPage))}
	least := q.choice("level", logLevels...)
	if q.refusal != nil {
		return q.refusal
	}
	// The offset counts only the entries that pass the filter.
	part, isFiltered := wanted, isBelow("info", least)
	if isFiltered {
		part = wholeLog
	}
	build, entries, refusal := g.e2bLog(c, who, part)
	if refusal != nil {
		return refusal
	}
	if isFiltered {
		entries = slices.DeleteFunc(entries, func(entry e2bLogEntry) bool { return isBelow(entry.Level, least) })
		entries = entries[min(wanted.offset, len(entries)):]
	}
	status := gin.H{
		"templateID": build.Template, "buildID": build.ID, "status": buildInfoOf(build).Status,
		"logs": []string{}, "logEntries": entries[:min(wanted.limit, len(entries))],
	}
	if v1.BuildPhase(build.Phase) == v1.BuildFailed {
		status["reason"] = struct {
			Message string `json:"message"`
			Step    string `json:"step,omitempty"`
		}{failureText(build), build.Step}
	}
	return reply(c, http.StatusOK, status)
}

func failureText(build hostapi.Build) string {
	return strings.TrimSpace(build.Message + "\n" + build.Output)
}

func (g *Gateway) e2bBuildLogs(c *gin.Context, who caller) *apiError {
	q := &query{c: c}
	cursor := q.number("cursor", 0, neverEnds.UnixMilli(), -1)
	limit := int(q.number("limit", 0, maxLogPage, maxPageSize))
	backward := q.choice("direction", "forward", "backward") == "backward"
	least := q.choice("level", logLevels...)
	if q.refusal != nil {
		return q.refusal
	}
	_, entries, refusal := g.e2bLog(c, who, wholeLog)
	if refusal != nil {
		return refusal
	}
	entries = slices.DeleteFunc(entries, func(entry e2bLogEntry) bool {
		at := entry.Timestamp.UnixMilli()
		return isBelow(entry.Level, least) || cursor >= 0 && (backward && at > cursor || !backward && at < cursor)
	})
	if backward {
		slices.Reverse(entries)
	}
	return reply(c, http.StatusOK, gin.H{"logs": entries[:min(limit, len(entries))]})
}
