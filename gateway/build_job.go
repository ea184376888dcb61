package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

const imagePrefix = "oci:"

// jobRequest is Coppice's own way to ask for a build, in one request.
type jobRequest struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`

	From     string            `json:"from"`
	Registry *registryLogin    `json:"registry"`
	Packages []string          `json:"packages"`
	Archive  *v1.ArchiveSource `json:"archive"`

	Steps   []v1.TemplateStep `json:"steps"`
	NoCache bool              `json:"noCache"`
	Start   string            `json:"start"`
	Ready   string            `json:"ready"`

	// The template keeps those of these that are left out.
	Isolation v1.Isolation `json:"isolation"`
	Kernels   []string     `json:"kernels"`
	Warm      *int32       `json:"warm"`
	MaxWarm   *int32       `json:"maxWarm"`

	Limits json.RawMessage `json:"limits"`
	countedLimits
}

func (g *Gateway) startBuildJob(c *gin.Context, who caller) *apiError {
	ticket, refusal := g.submitJob(c, who, false)
	if refusal != nil {
		return refusal
	}
	c.Header("Location", "/templates/builds/"+ticket.id)
	return reply(c, http.StatusAccepted, buildInfoOf(ticket.waiting()))
}

// createTemplate waits for the build as long as a create does for its sandbox. The build outlives the request.
func (g *Gateway) createTemplate(c *gin.Context, who caller) *apiError {
	ticket, refusal := g.submitJob(c, who, true)
	if refusal != nil {
		return refusal
	}
	c.Header("Location", "/templates/builds/"+ticket.id)
	// No entry is at this offset, so only the build's end stops the wait.
	build, _, refusal := g.awaitEntries(c.Request.Context(), who, ticket.id, logPart{offset: math.MaxInt32, limit: 1}, g.createWait)
	switch phase := v1.BuildPhase(build.Phase); {
	case refusal != nil:
		return refusal
	case phase == v1.BuildSucceeded:
		return reply(c, http.StatusCreated, buildInfoOf(build))
	case phase == v1.BuildFailed:
		// A corrected request goes by status, which trails the log.
		g.awaitTemplate(c.Request.Context(), client.ObjectKey{Namespace: who.namespace, Name: ticket.template.name}, hostWait, func(cached *v1.Template) bool {
			return cached == nil || cached.Spec.BuildID != ticket.id || cached.Status.Build != nil && cached.Status.Build.ID == ticket.id && hasFailed(cached)
		})
		return &apiError{Code: http.StatusBadRequest, ErrorCode: "template_build_failed", Message: failureText(build)}
	}
	return reply(c, http.StatusAccepted, buildInfoOf(build))
}

func hasFailed(template *v1.Template) bool {
	return template.Status.Build != nil && template.Status.Build.Phase == v1.BuildFailed
}

func (g *Gateway) submitJob(c *gin.Context, who caller, mustBeNew bool) (ticket buildTicket, refusal *apiError) {
	var body json.RawMessage
	var request jobRequest
	if refusal = readBody(c, &body); refusal == nil && isGiven(body) {
		refusal = decodeStrictly("", body, &request)
	}
	if refusal != nil {
		return ticket, refusal
	}
	if ticket, refusal = newBuildTicket(who, request.Name, request.Tags); refusal != nil {
		return ticket, refusal
	}
	if ticket.resources, refusal = (sandboxOptions{Limits: request.Limits, countedLimits: request.countedLimits}).resources(); refusal != nil {
		return ticket, refusal
	}
	r, refusal := g.jobRecipe(c.Request.Context(), ticket, request)
	if refusal != nil {
		return ticket, refusal
	}
	return ticket, g.startBuild(c.Request.Context(), ticket, r, func(template *v1.Template) *apiError {
		// One whose builds all failed serves nobody, so a corrected request may replace it.
		neverBuilt := template.Status.Revision == "" && hasFailed(template)
		if mustBeNew && template.UID != "" && !neverBuilt {
			return refuse(http.StatusConflict, "there is a template %s already: POST /templates/build builds it again", ticket.template.alias)
		}
		spec := &template.Spec
		spec.Isolation = cmp.Or(request.Isolation, spec.Isolation)
		spec.Warm, spec.MaxWarm = *cmp.Or(request.Warm, &spec.Warm), *cmp.Or(request.MaxWarm, &spec.MaxWarm)
		if request.Kernels != nil {
			spec.Kernels = request.Kernels
		}
		return nil
	})
}

func (g *Gateway) jobRecipe(ctx context.Context, ticket buildTicket, request jobRequest) (r recipe, refusal *apiError) {
	r = recipe{login: request.Registry, steps: request.Steps, start: request.Start, ready: request.Ready}
	if request.NoCache && len(r.steps) > 0 {
		r.steps[0].NoCache = true
	}
	from := strings.TrimSpace(request.From)
	image, isImage := strings.CutPrefix(from, imagePrefix)
	switch hasPackages := len(request.Packages) > 0; {
	case request.Archive != nil && (from != "" || hasPackages), hasPackages && from != "" && from != baseTemplate:
		refusal = badRequest("give one of from, packages and archive: packages are added to base")
	case hasPackages:
		r.source.Packages = request.Packages
	case request.Archive != nil:
		if r.source.Archive = request.Archive; !strings.HasPrefix(request.Archive.URL, "https://") && !strings.HasPrefix(request.Archive.URL, "http://") {
			refusal = badRequest("archive.url must begin with https:// or http://: only a declared Template can name a path on the host")
		}
	case isImage:
		refusal = r.fromImage("from", image)
	default:
		if refusal = g.fromTemplate(ctx, ticket, cmp.Or(from, baseTemplate), &r); refusal != nil && refusal.Code == http.StatusNotFound {
			refusal.Message += `. For an image, write "oci:" before its name`
		}
	}
	return r, cmp.Or(refusal, r.login.check("registry", r.source))
}
