package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
)

const maxPageSize = 100

// filter is what a list request selects.
type filter struct {
	namespace    string
	metadata     [][2]string
	template     string
	startedAfter time.Time
	// states is empty for both. A sandbox must have all of tags.
	states, tags []string
	now          time.Time
}

// position orders sandboxes. A page token holds one, so paging survives the death of any sandbox.
type position struct {
	startedMicro int64
	id           string
}

func (g *Gateway) listAll(c *gin.Context, who caller) *apiError {
	q := &query{c: c}
	wanted := commonFilter(q, who)
	wanted.states = []string{stateRunning}
	if q.refusal != nil {
		return q.refusal
	}
	return reply(c, http.StatusOK, g.listingsOf(c.Request.Context(), g.selectSandboxes(c.Request.Context(), wanted, newestFirst), wanted.now))
}

func (g *Gateway) listPage(c *gin.Context, who caller) *apiError {
	q := &query{c: c}
	wanted := pageFilter(q, who)
	limit := int(q.number("limit", 1, maxPageSize, maxPageSize))
	order := newestFirst
	if q.choice("order", "desc", "asc") == "asc" {
		order = oldestFirst
	}
	after, continued := pageToken(q)
	if q.refusal != nil {
		return q.refusal
	}

	found := g.selectSandboxes(c.Request.Context(), wanted, order)
	running := 0
	for _, s := range found {
		if s.isAwake(wanted.now) {
			running++
		}
	}
	c.Header("X-Total-Running", strconv.Itoa(running))
	if continued {
		found = slices.DeleteFunc(found, func(s *sandbox) bool { return order(positionOf(s), after) <= 0 })
	}
	if len(found) > limit {
		found = found[:limit]
		c.Header("X-Next-Token", positionOf(found[limit-1]).token())
	}
	return reply(c, http.StatusOK, g.listingsOf(c.Request.Context(), found, wanted.now))
}

func (g *Gateway) selectSandboxes(ctx context.Context, wanted filter, order func(a, b position) int) []*sandbox {
	found := slices.DeleteFunc(g.live(ctx, wanted.namespace), func(s *sandbox) bool { return !wanted.matches(s) })
	slices.SortFunc(found, func(a, b *sandbox) int { return order(positionOf(a), positionOf(b)) })
	return found
}

func (g *Gateway) listingsOf(ctx context.Context, sandboxes []*sandbox, now time.Time) []listedSandbox {
	listings := make([]listedSandbox, len(sandboxes))
	for i, s := range sandboxes {
		listings[i] = g.listingOf(ctx, s, now)
	}
	return listings
}

func (f filter) matches(s *sandbox) bool {
	if len(f.metadata) > 0 {
		metadata := metadataOf(s)
		for _, pair := range f.metadata {
			if value, present := metadata[pair[0]]; !present || value != pair[1] {
				return false
			}
		}
	}
	return s.Namespace == f.namespace && (len(f.states) == 0 || slices.Contains(f.states, s.state(f.now))) &&
		!slices.ContainsFunc(f.tags, func(tag string) bool { return !slices.Contains(s.Spec.Tags, tag) }) &&
		(f.template == "" || s.startedFrom(f.template)) &&
		!s.Status.StartedAt.Time.Before(f.startedAfter)
}

// startedFrom holds for the sandbox's template, and for its snapshot, which E2B counts as one.
func (s *sandbox) startedFrom(template string) bool {
	if len(s.Status.Lineage) > 0 {
		if parseTemplateRef(caller{namespace: s.Namespace}, s.Status.Lineage[0].SnapshotID).String() == template {
			return true
		}
	}
	return s.TemplateName() == template || templateRef{name: s.TemplateName(), tag: s.Spec.Revision}.String() == template
}

// commonFilter reads what both lists take.
func commonFilter(q *query, who caller) filter {
	tags := append(q.list("tag"), q.list("tags")...)
	for i, tag := range tags {
		tags[i] = strings.TrimSpace(tag)
	}
	return filter{namespace: who.namespace, metadata: metadataFilter(q), tags: tags, now: time.Now()}
}

func pageFilter(q *query, who caller) filter {
	wanted := commonFilter(q, who)
	wanted.template = parseTemplateRef(who, q.c.Query("template")).String()

	wanted.states = q.list("state")
	for _, state := range wanted.states {
		if state != stateRunning && state != statePaused {
			q.reject("state must be running or paused, not %.64q", state)
		}
	}

	if text := q.c.Query("startedAfter"); text != "" {
		var err error
		if wanted.startedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			q.reject("startedAfter must be an RFC 3339 time such as 2026-01-02T15:04:05Z, not %.64q", text)
		}
	}
	return wanted
}

// metadataFilter undoes what is left of the SDKs' three rounds of percent-encoding: one on the whole, one on each part.
func metadataFilter(q *query) [][2]string {
	text, err := url.QueryUnescape(q.c.Query("metadata"))
	if err != nil {
		q.reject("the metadata filter is malformed: %v", err)
	}
	if text == "" {
		return nil
	}
	var pairs [][2]string
	for pair := range strings.SplitSeq(text, "&") {
		rawKey, rawValue, isPair := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(rawKey)
		value, valueErr := url.QueryUnescape(rawValue)
		if !isPair || keyErr != nil || valueErr != nil {
			q.reject("the metadata filter is malformed: %.64q is not a percent-encoded key=value", pair)
		}
		pairs = append(pairs, [2]string{key, value})
	}
	return pairs
}

func positionOf(s *sandbox) position {
	return position{s.Status.StartedAt.UnixMicro(), s.id}
}

func oldestFirst(a, b position) int {
	return cmp.Or(cmp.Compare(a.startedMicro, b.startedMicro), cmp.Compare(a.id, b.id))
}

func newestFirst(a, b position) int {
	return oldestFirst(b, a)
}

func (p position) token() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", p.startedMicro, p.id))
}

func pageToken(q *query) (after position, given bool) {
	token := q.c.Query("nextToken")
	if token == "" {
		return position{}, false
	}
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil {
		_, err = fmt.Sscanf(string(text), "%d %s", &after.startedMicro, &after.id)
	}
	if err != nil {
		q.reject("nextToken is not one that this server gave in X-Next-Token")
	}
	return after, true
}

// replyWithPage sends the page that limit and nextToken ask for, newest first.
func replyWithPage[T any](c *gin.Context, all []T, place func(T) position, wrap func(page []T) any) *apiError {
	q := &query{c: c}
	limit := int(q.number("limit", 1, maxPageSize, maxPageSize))
	after, continued := pageToken(q)
	if q.refusal != nil {
		return q.refusal
	}
	slices.SortFunc(all, func(a, b T) int { return newestFirst(place(a), place(b)) })
	page := slices.DeleteFunc(all, func(item T) bool { return continued && newestFirst(place(item), after) <= 0 })
	if len(page) > limit {
		page = page[:limit]
		c.Header("X-Next-Token", place(page[limit-1]).token())
	}
	return reply(c, http.StatusOK, wrap(page))
}
