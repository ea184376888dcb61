package reconcilers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/agentapi"
)

// settledServicePatience is for the word of an agent whose service should be up already.
const settledServicePatience = time.Second

// serviceFailure is the agent's word that a template's start command, ready command or kernels failed.
type serviceFailure struct {
	message string
	output  []byte
}

func (f *serviceFailure) Error() string { return f.message + lastWords(f.output) }

// bringUp returns once the service is ready. The agent starts it only the first time, and bounds the wait.
func bringUp(ctx context.Context, running *instance, service *agentapi.Service) error {
	body, err := json.Marshal(service)
	if err == nil {
		_, err = callAgent(ctx, running, http.MethodPut, agentapi.ServicePath, body, 0)
	}
	var result agentapi.ServiceResult
	if err == nil {
		err = awaitAgent(ctx, running, agentapi.ServicePath, &result)
	}
	if err != nil {
		return fmt.Errorf("starting the template's service: %w", err)
	}
	if result.Error != "" {
		return &serviceFailure{printableEnd([]byte(result.Error), maxCommandErrorBytes), result.Output}
	}
	return nil
}

// stillServes reports whether a warm instance's service has lasted. Without a ready command, nothing was promised.
func stillServes(ctx context.Context, warm *instance) bool {
	if !warm.startup.service.up {
		return true
	}
	if defaults := warm.origin.revision.Defaults.unpack(); defaults.Start == "" || defaults.Ready == "" {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, settledServicePatience)
	defer cancel()
	var result agentapi.ServiceResult
	return awaitAgent(ctx, warm, agentapi.ServicePath, &result) == nil && !result.Lapsed
}

// serviceState is an instance's service. The work lock guards it.
type serviceState struct {
	up       bool
	starting *job
}

// convergeService returns nil once the template's service is up, as it already is in a warm instance. It needs the work lock.
func (h *Host) convergeService(s *sandbox, running *instance) error {
	state := &running.startup.service
	if state.up {
		return nil
	}
	service := s.claim.Revision.Defaults.unpack().service()
	if state.up = service == nil; state.up {
		return nil
	}
	if state.starting == nil {
		state.starting = h.startJob(func(ctx context.Context) error { return bringUp(ctx, running, service) }, func() { h.wake(s) })
		if running.adopted {
			select {
			case <-state.starting.done:
			case <-time.After(settledServicePatience):
			}
		}
	}
	if state.starting.running() {
		h.keepAwake(s)
		return &Failure{Reason: v1.ReasonProbePending, Message: "the template's service is starting"}
	}
	err := state.starting.err
	if failure, failed := errors.AsType[*serviceFailure](err); failed {
		return stalled(v1.ReasonProbeFailed, "the template's service did not start: %v", failure)
	}
	state.up, state.starting = err == nil, nil
	return err
}
