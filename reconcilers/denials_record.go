package reconcilers

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"coppice.dev/coppice/internal/hostapi"
)

const (
	maxRecentDenials = 64
	// maxDenialText bounds a name or a request, and maxRuleText a rule, which may quote either.
	maxDenialText, maxRuleText = 256, 512

	// Denials have log lines of their own, so that a flood pushes out no others.
	maxDenialLines     = 32
	denialLineBurst    = 16
	denialLineInterval = 5 * time.Second
	// repeatInterval is how long the same denial stays out of the log.
	repeatInterval = time.Minute
)

// denialRecord is what a sandbox has been refused. It lives in memory only, and has
// a lock of its own so that a flood holds up no other sandbox.
type denialRecord struct {
	mu                sync.Mutex
	packets, requests uint64
	// recent ends with the one that was added to last.
	recent []recentDenial
	log    []hostapi.LogEntry
	// pace is nil until there is a denial.
	pace *rate.Limiter
	// unlogged counts the lines that pace has held back since the last.
	unlogged uint64
}

type recentDenial struct {
	hostapi.Denial
	logged time.Time
}

func (r *denialRecord) addRequest(attempt hostapi.Attempt, now time.Time) {
	attempt.Name, attempt.Request, attempt.Rule = tamed(attempt.Name, maxDenialText), tamed(attempt.Request, maxDenialText), tamed(attempt.Rule, maxRuleText)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests++
	r.add(hostapi.Denial{Attempt: attempt, Count: 1, Last: now}, now)
}

func (r *denialRecord) addPackets(packets uint64, sample []hostapi.Denial) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.packets += packets
	for _, denial := range sample {
		denial.Rule = tamed(denial.Rule, maxRuleText)
		r.add(denial, time.Now())
	}
}

func (r *denialRecord) add(denial hostapi.Denial, now time.Time) {
	entry := recentDenial{Denial: denial}
	if i := slices.IndexFunc(r.recent, func(other recentDenial) bool { return other.Attempt == denial.Attempt }); i >= 0 {
		entry.Count, entry.logged = entry.Count+r.recent[i].Count, r.recent[i].logged
		r.recent = slices.Delete(r.recent, i, i+1)
	}
	if now.Sub(entry.logged) >= repeatInterval && r.addLine(denial, now) {
		entry.logged = now
	}
	r.recent = appendBounded(r.recent, entry, maxRecentDenials)
}

// addLine dates a line when it is written, so that a client which follows the log by its times misses none.
func (r *denialRecord) addLine(denial hostapi.Denial, now time.Time) bool {
	if r.pace == nil {
		r.pace = rate.NewLimiter(rate.Every(denialLineInterval), denialLineBurst)
	}
	if !r.pace.AllowN(now, 1) {
		r.unlogged++
		return false
	}
	line := hostapi.LogEntry{Time: now, Level: "warn", Message: fmt.Sprintf("network: denied %s %s: %s", denial.Protocol, denial.Target(), denial.Rule)}
	if r.unlogged > 0 {
		line.Fields, r.unlogged = map[string]string{"unlogged": strconv.FormatUint(r.unlogged, 10)}, 0
	}
	r.log = appendBounded(r.log, line, maxDenialLines)
	return true
}

func (r *denialRecord) lines() []hostapi.LogEntry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.log)
}

func (r *denialRecord) report() hostapi.Denials {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := hostapi.Denials{Packets: r.packets, Requests: r.requests, Recent: make([]hostapi.Denial, len(r.recent))}
	for i, entry := range r.recent {
		report.Recent[i], report.Recent[i].Last = entry.Denial, entry.Last.UTC()
	}
	slices.SortStableFunc(report.Recent, func(a, b hostapi.Denial) int { return b.Last.Compare(a.Last) })
	return report
}

// tamed is a short copy in printable ASCII, which keeps no request's buffer alive and drives no terminal.
func tamed(text string, limit int) string {
	var tame strings.Builder
	for i := range len(text) {
		switch b := text[i]; {
		case tame.Len() >= limit:
			return tame.String() + "..."
		case b < ' ' || b > '~':
			fmt.Fprintf(&tame, `\x%02x`, b)
		default:
			tame.WriteByte(b)
		}
	}
	return tame.String()
}
