package gateway

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	v1 "coppice.dev/coppice/apis/v1"
)

// e2bUser runs steps and commands at E2B, whatever the source says.
const e2bUser = "user"

// e2bBaseImage is what SDKs name when their user names nothing.
var e2bBaseImage = regexp.MustCompile(`^((index\.)?docker\.io/)?e2bdev/base(:latest)?$`)

// announceBuild is the first request of an SDK's build. It changes no template.
func (g *Gateway) announceBuild(c *gin.Context, who caller) *apiError {
	var request struct {
		Name          string   `json:"name"`
		Alias         string   `json:"alias"`
		Tags          []string `json:"tags"`
		MinFreeDiskMB int64    `json:"minFreeDiskMb"`
		countedLimits
	}
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	ticket, refusal := newBuildTicket(who, cmp.Or(request.Name, request.Alias), request.Tags)
	if refusal != nil {
		return refusal
	}
	if ticket.leastDiskMB = request.MinFreeDiskMB; ticket.leastDiskMB < 0 || ticket.leastDiskMB > math.MaxInt32 {
		return badRequest("minFreeDiskMb must be from 0 to %d, not %d", math.MaxInt32, ticket.leastDiskMB)
	}
	if ticket.resources, refusal = (limitsRequest{countedLimits: request.countedLimits}).over(v1.Resources{}); refusal != nil {
		return refusal
	}
	// Refusing now spares the client its uploads.
	if existing, _ := visibleTemplate(c.Request.Context(), g.client, who, ticket.template.name); existing != nil && existing.Namespace == who.namespace {
		if refusal := checkBuildable(existing); refusal != nil {
			return refusal
		}
	}
	g.buildTickets.put(ticket)
	return reply(c, http.StatusAccepted, struct {
		templateNames
		BuildID string   `json:"buildID"`
		Tags    []string `json:"tags"`
	}{ticket.template.names(who), ticket.id, ticket.tags})
}

type triggerRequest struct {
	FromImage         string         `json:"fromImage"`
	FromTemplate      string         `json:"fromTemplate"`
	FromImageRegistry *registryLogin `json:"fromImageRegistry"`
	Steps             []e2bStep      `json:"steps"`
	StartCmd          string         `json:"startCmd"`
	ReadyCmd          string         `json:"readyCmd"`
	Force             bool           `json:"force"`
}

// triggerBuild may be repeated, as SDKs do with any request whose reply they missed.
func (g *Gateway) triggerBuild(c *gin.Context, who caller) *apiError {
	var request triggerRequest
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	ticket, found := g.buildTickets.find(who, c.Param("build"))
	if !found || ticket.template.name != parseTemplateRef(who, c.Param("id")).name {
		return refuse(http.StatusNotFound, "build %.64q was not found: POST /v3/templates did not give it for this template, or the daemon has restarted since. Build again", c.Param("build"))
	}
	c.Status(http.StatusAccepted)
	if ticket.written {
		return nil
	}
	r, refusal := g.recipeFor(c.Request.Context(), ticket, request)
	if refusal != nil {
		return refusal
	}
	ticket.addedSteps = len(r.steps) - len(request.Steps)
	return g.startBuild(c.Request.Context(), ticket, r, func(*v1.Template) *apiError { return nil })
}

func (g *Gateway) recipeFor(ctx context.Context, ticket buildTicket, request triggerRequest) (r recipe, refusal *apiError) {
	r = recipe{login: request.FromImageRegistry, start: request.StartCmd, ready: request.ReadyCmd}
	switch {
	case (request.FromImage == "") == (request.FromTemplate == ""):
		refusal = badRequest("give either fromImage or fromTemplate")
	case request.FromTemplate != "":
		refusal = g.fromTemplate(ctx, ticket, request.FromTemplate, &r)
	case r.login == nil && e2bBaseImage.MatchString(strings.TrimSpace(request.FromImage)):
		refusal = g.fromTemplate(ctx, ticket, baseTemplate, &r)
	default:
		refusal = r.fromImage("fromImage", request.FromImage)
	}
	if refusal = cmp.Or(refusal, r.login.check("fromImageRegistry", r.source)); refusal != nil {
		return r, refusal
	}
	for i, given := range request.Steps {
		step, problem := given.translate()
		if problem != "" {
			return r, badRequest("step %d: %s", i+1, problem)
		}
		step.NoCache = given.Force || request.Force
		r.steps = append(r.steps, step)
	}
	namesUser := len(r.steps) > 0 && r.steps[0].User != "" && r.steps[0].Run == ""
	if !namesUser && (r.parent == nil || !r.parent.IsBuiltin()) {
		r.steps = slices.Insert(r.steps, 0, v1.TemplateStep{User: e2bUser})
	}
	return r, nil
}

type e2bStep struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash"`
	Force     bool     `json:"force"`
}

func (s e2bStep) translate() (step v1.TemplateStep, problem string) {
	// takes pads the arguments with empty ones for those that may be left out.
	takes := func(least, most int, usage string) []string {
		args := make([]string, most)
		if copy(args, s.Args); len(s.Args) > most || slices.Contains(args[:least], "") {
			problem = strings.ToUpper(s.Type) + " takes " + usage
		}
		return args
	}
	switch strings.ToUpper(s.Type) {
	case "RUN":
		args := takes(1, 2, "a command, and optionally a user")
		step.Run, step.User = args[0], args[1]
	case "WORKDIR":
		step.Workdir = takes(1, 1, "one path")[0]
	case "USER":
		step.User = takes(1, 1, "one name")[0]
	case "COPY":
		args := takes(2, 4, "a source and a destination, and optionally an owner and a mode")
		step.Copy = &v1.CopyStep{From: args[0], To: args[1], Owner: args[2], Mode: args[3], Upload: s.FilesHash}
		if s.FilesHash == "" {
			problem = "COPY needs the filesHash of its upload"
		}
	case "ENV":
		if len(s.Args) == 0 || len(s.Args)%2 != 0 {
			return step, "ENV takes pairs of a name and a value"
		}
		step.Env = map[string]string{}
		for pair := range slices.Chunk(s.Args, 2) {
			step.Env[pair[0]] = pair[1]
		}
	default:
		problem = "type must be RUN, COPY, ENV, WORKDIR or USER"
	}
	return step, problem
}
