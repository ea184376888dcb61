package gateway

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"k8s.io/apimachinery/pkg/api/meta"

	v1 "coppice.dev/coppice/apis/v1"
)

// isPaused holds from the moment that a pause is due until somebody asks for its end.
func (s *sandbox) isPaused(now time.Time) bool {
	return isPaused(s.Sandbox, now)
}

func isPaused(object *v1.Sandbox, now time.Time) bool {
	return object.ShouldBePaused() || isOverdue(object, now) && object.Spec.Lifecycle.OnTimeout == v1.TimeoutPause
}

func isOverdue(object *v1.Sandbox, now time.Time) bool {
	deadline, limited := object.Deadline()
	return limited && !now.Before(deadline)
}

// isAwake is false while the sandbox is paused, and until the host has carried out a resume.
func (s *sandbox) isAwake(now time.Time) bool {
	return !s.isPaused(now) && s.Status.Pause == nil && s.Status.Phase != v1.SandboxPaused
}

func (s *sandbox) state(now time.Time) string {
	if s.isAwake(now) {
		return stateRunning
	}
	return statePaused
}

func (s *sandbox) readyReason() string {
	if ready := meta.FindStatusCondition(s.Status.Conditions, v1.ConditionReady); ready != nil {
		return ready.Reason
	}
	return ""
}

// keepsMemory says whether the pause that is in force or due keeps the processes.
func (s *sandbox) keepsMemory() bool {
	keeps := s.Spec.Lifecycle.PauseMemory
	switch {
	case s.Status.Pause != nil:
		return s.Status.Pause.Memory
	case s.Spec.Pause != nil && s.Spec.Pause.Memory != nil:
		keeps = s.Spec.Pause.Memory
	}
	return keeps == nil || *keeps
}

func (g *Gateway) pause(c *gin.Context, s *sandbox) *apiError {
	var request struct {
		Memory *bool `json:"memory"`
	}
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	// E2B's autoPauseMemory holds only for a pause by timeout.
	if request.Memory == nil && s.Labels[labelCreatedBy] == createdByGateway {
		request.Memory = new(true)
	}
	ctx := c.Request.Context()
	written, refusal := g.editSpec(ctx, s, func(object *v1.Sandbox) *apiError {
		if isPaused(object, time.Now()) {
			return refuse(http.StatusConflict, "sandbox %s is already paused", s.id)
		}
		object.Spec.Paused, object.Spec.Pause = true, &v1.PauseOptions{UntilTraffic: true, Memory: request.Memory}
		return nil
	})
	if refusal == nil {
		_, refusal = g.awaitSandbox(ctx, written, g.createWait, "pause", hasPaused)
	}
	c.Status(http.StatusNoContent)
	return refusal
}

// hasPaused also holds once somebody else has ended the pause.
func hasPaused(s *sandbox) (bool, *apiError) {
	if !s.ShouldBePaused() || s.Status.Phase == v1.SandboxPaused && s.readyReason() == v1.ReasonPaused {
		return true, nil
	}
	// A problem from before the pause, such as a probe that fails, is not the pause's.
	if problem := problemOf(s.Status.Conditions); problem != nil && problem.ObservedGeneration == s.Generation && problem.Reason == v1.ReasonHostError {
		return false, refuse(http.StatusInternalServerError, "sandbox %s has not paused: %s", s.id, problem.Message)
	}
	return false, nil
}
