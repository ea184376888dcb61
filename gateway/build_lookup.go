package gateway

import (
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/hostapi"
)

const (
	maxLogPage = 10000
	// unseenBuildStep is how often a build is looked for while the host has yet to hear of it.
	unseenBuildStep = 50 * time.Millisecond
)

var e2bStatus = map[v1.BuildPhase]string{v1.BuildWaiting: "waiting", v1.BuildBuilding: "building", v1.BuildSucceeded: "ready", v1.BuildFailed: "error"}

// buildInfo adds E2B's spellings.
type buildInfo struct {
	hostapi.Build
	BuildID    string `json:"buildID"`
	TemplateID string `json:"templateID"`
	Status     string `json:"status"`
}

func buildInfoOf(build hostapi.Build) buildInfo {
	return buildInfo{build, build.ID, build.Template, e2bStatus[v1.BuildPhase(build.Phase)]}
}

func positionOfBuild(build hostapi.Build) position {
	return position{build.CreatedAt.UnixMicro(), build.ID}
}

func hasEnded(build hostapi.Build) bool {
	phase := v1.BuildPhase(build.Phase)
	return phase == v1.BuildSucceeded || phase == v1.BuildFailed
}

func (t buildTicket) waiting() hostapi.Build {
	return hostapi.Build{ID: t.id, Namespace: t.who.namespace, Template: t.template.name, Phase: string(v1.BuildWaiting), CreatedAt: t.issued}
}

func buildNotFound(id string) *apiError {
	return refuse(http.StatusNotFound, "build %.64q was not found: GET /templates/builds lists those that are kept", id)
}

func buildsError(err error) *apiError {
	return refuse(http.StatusServiceUnavailable, "the host could not read its builds: %v", err)
}

func (g *Gateway) retainedBuilds(ctx context.Context, namespace string) ([]hostapi.Build, *apiError) {
	builds, err := g.host.Builds(ctx, namespace)
	if err != nil {
		return nil, buildsError(err)
	}
	return builds, nil
}

// logPart is some entries of a build's log.
type logPart struct {
	offset, limit int
}

var wholeLog = logPart{limit: math.MaxInt32}

// readBuild also knows the builds that the host has yet to see, or never will.
func (g *Gateway) readBuild(ctx context.Context, who caller, id string, part logPart) (hostapi.Build, []hostapi.BuildEntry, *apiError) {
	build, entries, err := g.host.BuildLog(ctx, who.namespace, id, part.offset, part.limit, false)
	if errors.Is(err, hostapi.ErrNoBuild) {
		unseen, refusal := g.unseenBuild(ctx, who, id)
		// The host may have seen it since.
		if build, entries, err = g.host.BuildLog(ctx, who.namespace, id, part.offset, part.limit, false); errors.Is(err, hostapi.ErrNoBuild) {
			return unseen, nil, refusal
		}
	}
	if err != nil {
		return build, nil, buildsError(err)
	}
	return build, entries, nil
}

func (g *Gateway) unseenBuild(ctx context.Context, who caller, id string) (hostapi.Build, *apiError) {
	ticket, issued := g.buildTickets.find(who, id)
	if issued && !ticket.written {
		return ticket.waiting(), nil
	}
	var list v1.TemplateList
	if err := g.reader.List(ctx, &list, client.InNamespace(who.namespace)); err != nil {
		return hostapi.Build{}, storeError(err)
	}
	at := slices.IndexFunc(list.Items, func(template v1.Template) bool {
		return template.Spec.BuildID == id && template.DeletionTimestamp == nil
	})
	switch {
	case at < 0 && !issued:
		return hostapi.Build{}, buildNotFound(id)
	case at < 0:
		build := ticket.waiting()
		build.Phase, build.Message = string(v1.BuildFailed), "the host keeps no record of this build: its template was built again or deleted"
		return build, nil
	case !issued:
		ticket = buildTicket{id: id, who: who, template: templateRef{name: list.Items[at].Name}, issued: time.Now().UTC()}
	}
	return ticket.waiting(), nil
}

// awaitEntries is readBuild, once there is an entry to return, the build has ended or the wait is over.
func (g *Gateway) awaitEntries(ctx context.Context, who caller, id string, part logPart, wait time.Duration) (hostapi.Build, []hostapi.BuildEntry, *apiError) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		_, _, err := g.host.BuildLog(waiting, who.namespace, id, part.offset, 1, true)
		build, entries, refusal := g.readBuild(ctx, who, id, part)
		if refusal != nil || len(entries) > 0 || hasEnded(build) || waiting.Err() != nil {
			return build, entries, refusal
		}
		if err != nil {
			time.Sleep(unseenBuildStep)
		}
	}
}
