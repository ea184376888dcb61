package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/internal/secretref"
)

type secretNames struct {
	SecretNames []string `json:"secretNames"`
}

// canonicalSecretNames puts names in lower case, and leaves out repeats. Admission judges them.
func canonicalSecretNames(names []string) []string {
	var lower []string
	for _, name := range names {
		lower = append(lower, strings.ToLower(name))
	}
	return withoutRepeats(lower)
}

func replyWithSecretNames(c *gin.Context, s *sandbox) *apiError {
	return reply(c, http.StatusOK, secretNames{append([]string{}, canonicalSecretNames(s.Spec.Secrets)...)})
}

// giveSecrets adds all of the names to those that the sandbox has, or none.
func (g *Gateway) giveSecrets(c *gin.Context, s *sandbox) *apiError {
	body := json.RawMessage("{}")
	var request secretNames
	refusal := readBody(c, &body)
	if refusal == errBodyTooLarge {
		return refusal
	}
	// Nothing is quoted, since a caller may take this route for one that sets values.
	if refusal != nil || decodeStrictly("", body, &request) != nil || len(request.SecretNames) == 0 {
		return badRequest(`the request body must be such as {"secretNames": ["api_key"]}, with the names of secrets made by POST /secrets`)
	}
	asked := canonicalSecretNames(request.SecretNames)
	for i, name := range asked {
		if _, err := secretref.ParseName(name); err != nil {
			return badRequest("secretNames[%d]: %v", i, err)
		}
	}
	if s, refusal = g.wake(c.Request.Context(), s); refusal != nil {
		return refusal
	}
	defer g.host.Busy(string(s.UID))()

	// A change that the host refuses is taken back even if the client has left.
	ctx := context.WithoutCancel(c.Request.Context())
	var added []string
	changed, refusal := g.changeSpec(ctx, s, func(object *v1.Sandbox) *apiError {
		had := canonicalSecretNames(object.Spec.Secrets)
		added = slices.DeleteFunc(slices.Clone(asked), func(name string) bool { return slices.Contains(had, name) })
		object.Spec.Secrets = append(object.Spec.Secrets, added...)
		return nil
	})
	if refusal != nil {
		return refusal
	}
	if refusal = g.secretsRefusal(ctx, s, asked); refusal != nil {
		_, _ = g.changeSpec(ctx, s, withoutSecrets(added...))
		return refusal
	}
	return replyWithSecretNames(c, changed)
}

func (g *Gateway) takeSecret(c *gin.Context, s *sandbox) *apiError {
	ctx, name := c.Request.Context(), strings.ToLower(c.Param("secret"))
	if !slices.Contains(canonicalSecretNames(s.Spec.Secrets), name) {
		return refuse(http.StatusNotFound, "the sandbox has no secret of that name")
	}
	_, refusal := g.changeSpec(ctx, s, withoutSecrets(name))
	if refusal != nil {
		return refusal
	}
	// A paused sandbox loses it as it resumes.
	if refusal = g.secretsRefusal(ctx, s, nil); refusal != nil && refusal.Code >= http.StatusInternalServerError {
		return refusal
	}
	c.Status(http.StatusNoContent)
	return nil
}

func withoutSecrets(names ...string) specEdit {
	return func(object *v1.Sandbox) *apiError {
		object.Spec.Secrets = slices.DeleteFunc(object.Spec.Secrets, func(name string) bool { return slices.Contains(names, strings.ToLower(name)) })
		return nil
	}
}

func (g *Gateway) secretsRefusal(ctx context.Context, s *sandbox, names []string) *apiError {
	ctx, cancel := context.WithTimeout(ctx, hostWait)
	defer cancel()
	err := g.host.SecretsProblem(ctx, string(s.UID), names)
	_, refused := errors.AsType[hostapi.SecretRefusal](err)
	switch {
	case err == nil:
		return nil
	case refused:
		return badRequest("%v", err)
	case errors.Is(err, hostapi.ErrNotRunning):
		return refuse(http.StatusConflict, "sandbox %s was paused or stopped meanwhile", s.id)
	}
	return refuse(http.StatusInternalServerError, "%v", err)
}
