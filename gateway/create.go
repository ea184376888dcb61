package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/sandboxid"
)

const (
	defaultTimeout  = 300 * time.Second
	v1CreateTimeout = 15 * time.Second

	// SDKs give up after 60 s unless told otherwise. The wait ends before that and the retry
	// would come after it, so they show the reason; one with more patience asks again.
	createWait              = 50 * time.Second
	createRetryAfterSeconds = 10
)

var errClientGone = refuse(statusClientGone, "the client went away")

// createRequest has no "secure": every sandbox has an access token, and SDKs use one whenever they are given it.
type createRequest struct {
	TemplateID          string            `json:"templateID"`
	Timeout             *int64            `json:"timeout"`
	Metadata            map[string]string `json:"metadata"`
	EnvVars             map[string]string `json:"envVars"`
	AllowInternetAccess *bool             `json:"allow_internet_access"`
	// MisspeltInternetAccess is how replies spell it. Ignoring it would leave the sandbox open.
	MisspeltInternetAccess *bool `json:"allowInternetAccess"`
	unsupportedOptions
}

func (g *Gateway) create(fallbackTimeout time.Duration) handler {
	return func(c *gin.Context, who caller) *apiError {
		arrived := time.Now()
		object, refusal := g.objectFor(c, who, fallbackTimeout)
		if refusal != nil {
			return refusal
		}
		creation, earlier, refusal := g.directory.begin(object)
		if refusal != nil {
			return refusal
		}
		if earlier != nil {
			return reply(c, http.StatusCreated, g.handleOf(earlier))
		}
		refusal = g.carryOut(c, creation)
		g.directory.end(creation, refusal == nil)
		if refusal == nil {
			g.meters.createDuration.Observe(time.Since(arrived).Seconds())
		}
		return refusal
	}
}

func (g *Gateway) objectFor(c *gin.Context, who caller, fallbackTimeout time.Duration) (*v1.Sandbox, *apiError) {
	var request createRequest
	if refusal := readBody(c, &request); refusal != nil {
		return nil, refusal
	}
	if refusal := request.refusal(); refusal != nil {
		return nil, refusal
	}
	if request.MisspeltInternetAccess != nil {
		return nil, badRequest("in a request, allowInternetAccess is spelt allow_internet_access")
	}
	timeout, refusal := seconds("timeout", request.Timeout, 1, fallbackTimeout)
	if refusal != nil {
		return nil, refusal
	}
	template, refusal := g.resolveTemplate(c.Request.Context(), who, request.TemplateID)
	if refusal != nil {
		return nil, refusal
	}
	object := &v1.Sandbox{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: who.namespace,
			Name:      sandboxid.New(who.namespace),
			Labels:    map[string]string{labelCreatedBy: createdByGateway},
		},
		Spec: v1.SandboxSpec{
			Template:  template,
			Env:       request.EnvVars,
			Metadata:  request.Metadata,
			Network:   v1.SandboxNetwork{AllowInternetAccess: request.AllowInternetAccess},
			Lifecycle: v1.Lifecycle{Timeout: &metav1.Duration{Duration: timeout}, OnTimeout: v1.TimeoutDelete},
		},
	}
	return object, recordIdempotencyKey(c.Request, object)
}

// carryOut ends with the client told of a Ready sandbox, or with no sandbox.
func (g *Gateway) carryOut(c *gin.Context, creation *creation) *apiError {
	ctx := c.Request.Context()
	writing, cancel := writeContext(ctx)
	err := g.client.Create(writing, creation.object)
	cancel()
	if err != nil {
		refusal := storeError(err)
		if refusal.Code >= http.StatusInternalServerError {
			// The write may have landed all the same.
			g.abandoned.Add(refTo(creation.object))
		}
		return refusal
	}
	s, refusal := g.awaitReady(ctx, creation)
	if refusal == nil && ctx.Err() != nil {
		refusal = errClientGone
	}
	if refusal != nil {
		g.abandon(ctx, refTo(creation.object))
		return refusal
	}
	return reply(c, http.StatusCreated, g.handleOf(s))
}

func (g *Gateway) awaitReady(ctx context.Context, creation *creation) (*sandbox, *apiError) {
	patience := time.NewTimer(g.createWait)
	defer patience.Stop()
	lastWord := "the controller has not reported on it"
	for {
		select {
		case <-ctx.Done():
			return nil, errClientGone
		case <-patience.C:
			refusal := refuse(http.StatusServiceUnavailable, "the sandbox did not start within %v: %s", g.createWait, lastWord)
			refusal.ErrorCode, refusal.retry, refusal.retryAfterSeconds = "sandbox_placement_timeout", true, createRetryAfterSeconds
			return nil, refusal
		case s := <-creation.latest:
			if s == nil || s.DeletionTimestamp != nil {
				return nil, refuse(http.StatusConflict, "the sandbox was deleted while it was starting")
			}
			if meta.IsStatusConditionTrue(s.Status.Conditions, v1.ConditionReady) {
				return s, nil
			}
			if refusal := failureOf(s.Status.Conditions); refusal != nil {
				return nil, refusal
			}
			if progress := meta.FindStatusCondition(s.Status.Conditions, v1.ConditionReconciling); progress != nil {
				lastWord = progress.Reason + ": " + progress.Message
			}
		}
	}
}

// failureOf is nil while the sandbox is worth waiting for.
func failureOf(conditions []metav1.Condition) *apiError {
	if stalled := meta.FindStatusCondition(conditions, v1.ConditionStalled); stalled != nil && stalled.Status == metav1.ConditionTrue {
		switch stalled.Reason {
		case v1.ReasonTemplateNotFound:
			return &apiError{Code: http.StatusNotFound, Message: stalled.Message}
		case v1.ReasonUnsupported, v1.ReasonInvalidSource:
			return &apiError{Code: http.StatusBadRequest, Message: stalled.Message}
		default:
			return &apiError{Code: http.StatusInternalServerError, ErrorCode: "sandbox_create_refused", Message: stalled.Message}
		}
	}
	for _, condition := range conditions {
		switch condition.Reason {
		case v1.ReasonHostFull:
			// A retry is worth its cost: a sandbox that was just killed frees its room a moment later.
			return &apiError{Code: http.StatusServiceUnavailable, ErrorCode: "sandbox_capacity_unavailable", Message: condition.Message, retry: true}
		case v1.ReasonHostError:
			return &apiError{Code: http.StatusInternalServerError, ErrorCode: "sandbox_create_failed", Message: condition.Message}
		}
	}
	return nil
}
