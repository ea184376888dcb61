package gateway

import (
	"context"
	"net/http"

	v1 "coppice.dev/coppice/apis/v1"
)

// resumeAttempt remembers the pause that a request ends.
type resumeAttempt struct {
	pause *v1.PauseStatus
	// before is nil unless this request's own write ended the pause.
	before *v1.SandboxSpec
}

// begin is endPause for a resume that may be refused.
func (a *resumeAttempt) begin(object *v1.Sandbox) {
	*a = resumeAttempt{pause: object.Status.Pause}
	if object.ShouldBePaused() {
		a.before = new(object.Spec)
	}
	endPause(object)
}

// isUnfinished holds while the host has yet to end that same pause.
func (a resumeAttempt) isUnfinished(object *v1.Sandbox) bool {
	return a.pause != nil && object.Status.Pause != nil && object.Status.Pause.Since.Equal(&a.pause.Since)
}

// awaitResume puts the pause back if the resume is refused. The sandbox would otherwise
// resume later, while its owner thinks it paused, and its timeout would delete it.
func (g *Gateway) awaitResume(ctx context.Context, s *sandbox, attempt resumeAttempt, done func(*sandbox) (bool, *apiError)) (*sandbox, *apiError) {
	var obstacle string
	back, refusal := g.awaitSandbox(ctx, s, g.createWait, "resume", func(s *sandbox) (bool, *apiError) {
		switch problem := problemOf(s.Status.Conditions); {
		case !attempt.isUnfinished(s.Sandbox):
		case s.ShouldBePaused() && obstacle != "":
			// The request that began this resume has given up.
			refusal := refuse(http.StatusServiceUnavailable, "the sandbox is still paused: %s", obstacle)
			refusal.retry, refusal.retryAfterSeconds = true, createRetryAfterSeconds
			return false, refusal
		case problem != nil:
			obstacle = problem.Reason + ": " + problem.Message
		}
		return done(s)
	})
	if refusal != nil && refusal != errClientGone && attempt.before != nil {
		_, _ = g.editSpec(ctx, s, func(object *v1.Sandbox) *apiError {
			if spec := &object.Spec; attempt.isUnfinished(object) && !object.ShouldBePaused() {
				spec.Paused, spec.Pause, spec.Resumes = attempt.before.Paused, attempt.before.Pause, attempt.before.Resumes
			}
			return nil
		})
	}
	return back, refusal
}
