package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
	"k8s.io/apimachinery/pkg/api/equality"

	v1 "coppice.dev/coppice/apis/v1"
)

func (g *Gateway) updateNetwork(c *gin.Context, s *sandbox) *apiError {
	var body json.RawMessage
	if refusal := readBody(c, &body); refusal != nil {
		return refusal
	}
	if !isGiven(body) {
		// A body that went missing must not open the sandbox.
		return badRequest("the body is required: {} clears the sandbox's own outbound rules, except http")
	}
	var update networkRequest
	if refusal := update.decode("", body); refusal != nil {
		return refusal
	}
	asked, refusal := update.spec("")
	if refusal != nil {
		return refusal
	}
	if _, refusal = g.changeNetwork(c.Request.Context(), s, func(object *v1.Sandbox) (refusal *apiError) {
		object.Spec.Network, refusal = update.over(object, *asked.DeepCopy())
		return refusal
	}, func(known *sandbox) *apiError { return cmp.Or(g.rulesFailure(known), trustFailure(known, asked)) }); refusal != nil {
		return spellNetwork(refusal, "", asked)
	}
	c.Status(http.StatusNoContent)
	return nil
}

// over replaces E2B's outbound rules with those that are asked for, and any other setting only if it is given.
func (r networkRequest) over(object *v1.Sandbox, next v1.SandboxNetwork) (v1.SandboxNetwork, *apiError) {
	before, inherited := object.Spec.Network, object.Status.Network
	if next.Inherit = new(false); next.AllowInternetAccess == nil {
		next.AllowInternetAccess = new(true)
	}
	setsBandwidth := r.Bandwidth != nil || r.UploadBandwidth != nil || r.DownloadBandwidth != nil
	if !setsBandwidth {
		next.Bandwidths = before.Bandwidths
	}
	// No SDK can send these, so each of its updates would lift them unasked.
	if r.HTTP == nil {
		next.HTTP = ownNetwork(object).HTTP
	}
	if r.AllowPublicTraffic == nil {
		next.AllowPublicTraffic = before.AllowPublicTraffic
	}
	if r.MaskRequestHost == nil {
		next.MaskRequestHost = before.MaskRequestHost
	}
	if r.HTTPSPorts == nil {
		next.HTTPSPorts = before.HTTPSPorts
	}
	// A port that the host refused would leave the new rules in force until they were taken back.
	if r.Publish != nil && !slices.Equal(next.Publish, before.Publish) && !slices.Equal(next.Publish, publishedOf(object)) && !r.isAirGapped() {
		return next, badRequest("publish cannot be changed here: POST and DELETE /sandboxes/{id}/network/publish do that")
	}
	if !r.isAirGapped() {
		next.Publish = before.Publish
	}
	var stays string
	switch none := (v1.Bandwidths{}); {
	case setsBandwidth && next.Bandwidths == none && inherited.Bandwidths != none:
		stays = "bandwidth"
	case r.MaskRequestHost != nil && next.MaskRequestHost == "" && inherited.MaskRequestHost != "":
		stays = "maskRequestHost"
	case r.HTTPSPorts != nil && len(next.HTTPSPorts) == 0 && len(inherited.HTTPSPorts) > 0:
		stays = "httpsPorts"
	default:
		return next, revealValues("rules", next.Inject, ownNetwork(object).Inject)
	}
	return next, badRequest("%s comes from the sandbox's snapshot, so it can be replaced and not cleared", stays)
}

// revealValues lets a client send back the rules that it was shown: a hidden value stays what it is for that domain and header.
func revealValues(field string, asked, present []v1.HeaderInjection) *apiError {
	for _, injection := range asked {
		i := slices.IndexFunc(present, func(other v1.HeaderInjection) bool { return strings.EqualFold(other.Domain, injection.Domain) })
		for name, value := range injection.Headers {
			if value != hiddenValue {
				continue
			}
			if i < 0 || present[i].Headers[name] == "" {
				return badRequest("%s[%.260q][0].transform.headers[%.100s] is %s, as replies show a value, and there is none to keep: give the value", field, injection.Domain, name, hiddenValue)
			}
			injection.Headers[name] = present[i].Headers[name]
		}
	}
	return nil
}

// changeNetwork ends with the edited rules in force, or with the old ones.
func (g *Gateway) changeNetwork(ctx context.Context, s *sandbox, edit specEdit, failure func(*sandbox) *apiError) (*sandbox, *apiError) {
	// Changes take turns, so that each is answered for itself and none is rolled back onto another's refused rules.
	turn := s.link.rewiring
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, errClientGone
	}
	// A change that the host refuses is taken back even if the client has left.
	ctx = context.WithoutCancel(ctx)
	var before v1.SandboxNetwork
	written, refusal := g.editSpec(ctx, s, func(object *v1.Sandbox) *apiError {
		before = *object.Spec.Network.DeepCopy()
		return edit(object)
	})
	if refusal != nil {
		return nil, refusal
	}
	observed, refusal := g.awaitSandbox(ctx, written, g.createWait, "take the rules", func(known *sandbox) (bool, *apiError) {
		return true, failure(known)
	})
	if refusal == nil {
		return observed, nil
	}
	if _, undoing := g.changeSpec(ctx, s, func(object *v1.Sandbox) *apiError {
		if equality.Semantic.DeepEqual(object.Spec.Network, written.Spec.Network) {
			object.Spec.Network = before
		}
		return nil
	}); undoing != nil {
		return nil, undoing
	}
	return nil, refusal
}

// trustFailure is for rules that would break the HTTPS of a sandbox whose agent is too old to trust the host's CA.
func trustFailure(s *sandbox, asked v1.SandboxNetwork) *apiError {
	problem := problemOf(s.Status.Conditions)
	if problem == nil || problem.Reason != v1.ReasonAgentOutdated || len(asked.Inject)+len(asked.HTTP) == 0 {
		return nil
	}
	return badRequest("%s", problem.Message)
}

// rulesFailure asks the host if status shows a problem, since that may be another's and hide one of the rules'.
func (g *Gateway) rulesFailure(s *sandbox) *apiError {
	switch problem := problemOf(s.Status.Conditions); {
	case problem == nil, g.host.RulesHold(string(s.UID), s.Status.ObservedGeneration):
		return nil
	case problem.Reason == v1.ReasonRulesNotApplied && problem.Type == v1.ConditionStalled:
		return badRequest("the sandbox keeps its old rules, since with the new ones %s", problem.Message)
	default:
		return refuse(http.StatusInternalServerError, "the sandbox keeps its old rules (%s): %s", problem.Reason, problem.Message)
	}
}
