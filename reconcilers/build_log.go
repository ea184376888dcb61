package reconcilers

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/hostapi"
)

// The limits of what a build's commands can put in its log.
const (
	maxLogEntries   = 20000
	maxLogBytes     = 4 << 20
	maxLogLineBytes = 4 << 10
)

// build is one build's progress and log.
type build struct {
	id      string
	logPath string

	// The templates' lock guards these. revision is the job's until it has ended.
	recipe   string
	job      *job
	revision Revision
	// final is set for a failure that only another spec can mend.
	final   bool
	backoff time.Duration
	retryAt time.Time

	mu      sync.Mutex
	summary hostapi.Build
	// entries move to the file when it ends.
	entries []hostapi.BuildEntry
	bytes   int
	cut     bool
	results []string
	// changed is closed and replaced at each change.
	changed chan struct{}
}

type storedBuild struct {
	hostapi.Build
	Recipe string `json:"recipe,omitempty"`
	Final  bool   `json:"final,omitempty"`
}

func (h *Host) buildLogsDir() string { return filepath.Join(h.options.Dir, "build-logs") }

func (h *Host) makeBuild(of templateRecord, id, recipe string) *build {
	return h.loadBuild(of.UID, storedBuild{Recipe: recipe, Build: hostapi.Build{
		ID: id, Namespace: of.Namespace, Template: of.Name, CreatedAt: time.Now().UTC(),
	}})
}

func (h *Host) loadBuild(template types.UID, stored storedBuild) *build {
	b := &build{
		id: stored.ID, logPath: filepath.Join(h.buildLogsDir(), string(template)+"."+stored.ID),
		recipe: stored.Recipe, final: stored.Final, summary: stored.Build, changed: make(chan struct{}),
	}
	if b.summary.FinishedAt.IsZero() {
		b.summary.Phase = string(v1.BuildWaiting)
	}
	return b
}

// stored needs the templates' lock.
func (b *build) stored() storedBuild {
	b.mu.Lock()
	defer b.mu.Unlock()
	return storedBuild{Build: b.summary, Recipe: b.recipe, Final: b.final}
}

func (b *build) phase() v1.BuildPhase { return v1.BuildPhase(b.stored().Phase) }

func (b *build) ended() bool { return !b.stored().FinishedAt.IsZero() }

// change does nothing to a build that has ended.
func (b *build) change(apply func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.summary.FinishedAt.IsZero() {
		apply()
		close(b.changed)
		b.changed = make(chan struct{})
	}
}

func (b *build) begin() {
	b.change(func() { b.summary.Phase = string(v1.BuildBuilding) })
}

// add needs mu.
func (b *build) add(level, step, text string) {
	for line := range strings.Lines(printableEnd([]byte(text), 3*len(text))) {
		if line = strings.TrimRight(line, " \t\n"); line != "" {
			line = strings.ToValidUTF8(line[:min(len(line), maxLogLineBytes)], "")
			b.entries, b.bytes = append(b.entries, hostapi.BuildEntry{Time: time.Now().UTC(), Level: level, Step: step, Message: line}), b.bytes+len(line)
		}
	}
}

// say logs a line of the host's own.
func (b *build) say(step, text string) {
	b.change(func() { b.add("info", step, text) })
}

// print logs a command's line, while there is room.
func (b *build) print(step string, line []byte) {
	b.change(func() {
		if len(b.entries) < maxLogEntries && b.bytes < maxLogBytes {
			b.add("info", step, string(line))
		} else if !b.cut {
			b.cut = true
			b.add("info", step, "the log is full, so commands' output is left out from here on")
		}
	})
}

func (b *build) full() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cut
}

func (b *build) succeed(revision string) {
	b.change(func() {
		b.add("info", "", "built revision "+revision)
		b.summary.Revision = revision
		b.end(v1.BuildSucceeded)
	})
}

// fail needs the templates' lock.
func (b *build) fail(failure *buildError) {
	const maxMessage = 2 << 10
	text := failure.Error()
	text = printableEnd([]byte(text[:min(len(text), maxMessage)]), 3*maxMessage)
	b.change(func() {
		b.add("error", failure.step, text)
		b.final, b.summary.Step, b.summary.Message, b.summary.Output = failure.final, failure.step, text, failure.output
		b.end(v1.BuildFailed)
	})
}

// abandon ends a build that is no longer wanted. It needs the templates' lock.
func (b *build) abandon(why string) {
	if b.job != nil {
		b.job.cancel()
		b.job = nil
	}
	b.fail(&buildError{cause: errors.New(why)})
}

// end needs mu.
func (b *build) end(phase v1.BuildPhase) {
	b.summary.Phase, b.summary.FinishedAt = string(phase), time.Now().UTC()
	text, err := json.Marshal(b.entries)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(b.logPath), 0o700), os.WriteFile(b.logPath, text, 0o600))
	}
	if err != nil {
		slog.Warn("a build's log will end with the daemon", "build", b.id, "error", err)
		return
	}
	b.entries = nil
}

func (b *build) read() (summary hostapi.Build, entries []hostapi.BuildEntry, changed <-chan struct{}, err error) {
	b.mu.Lock()
	summary, entries, changed = b.summary, b.entries, b.changed
	b.mu.Unlock()
	if summary.FinishedAt.IsZero() || entries != nil {
		return summary, entries, changed, nil
	}
	text, err := os.ReadFile(b.logPath)
	if errors.Is(err, fs.ErrNotExist) || err == nil && json.Unmarshal(text, &entries) != nil {
		// It is not flushed, so a loss of power can take it.
		return summary, nil, changed, nil
	}
	return summary, entries, changed, err
}

// buildsIn returns a namespace's retained builds, newest first.
func (h *Host) buildsIn(namespace string) (summaries []hostapi.Build, builds map[string]*build) {
	h.templates.mu.Lock()
	defer h.templates.mu.Unlock()
	builds = map[string]*build{}
	for _, t := range h.templates.byUID {
		if t.record.Namespace != namespace {
			continue
		}
		for _, b := range t.builds {
			summary := b.stored().Build
			// Two templates may be given one buildID.
			if other := builds[b.id]; other == nil || other.stored().CreatedAt.Before(summary.CreatedAt) {
				builds[b.id] = b
			}
			summaries = append(summaries, summary)
		}
	}
	slices.SortFunc(summaries, func(a, b hostapi.Build) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return summaries, builds
}

// Builds lists a namespace's retained builds, newest first.
func (h *Host) Builds(_ context.Context, namespace string) ([]hostapi.Build, error) {
	summaries, _ := h.buildsIn(namespace)
	return summaries, nil
}

// BuildLog returns a build and part of its log.
func (h *Host) BuildLog(ctx context.Context, namespace, id string, offset, limit int, wait bool) (hostapi.Build, []hostapi.BuildEntry, error) {
	_, builds := h.buildsIn(namespace)
	b := builds[id]
	if b == nil {
		return hostapi.Build{}, nil, hostapi.ErrNoBuild
	}
	for {
		summary, entries, changed, err := b.read()
		entries = entries[min(max(offset, 0), len(entries)):]
		if err != nil || !wait || len(entries) > 0 || !summary.FinishedAt.IsZero() {
			return summary, slices.Clip(entries[:min(max(limit, 0), len(entries))]), err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return summary, nil, ctx.Err()
		case <-h.lifetime.Done():
			return summary, nil, h.lifetime.Err()
		}
	}
}
