package reconcilers

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
)

// restartSpacing keeps a sandbox that kills its own agent from keeping the host busy.
const restartSpacing = time.Second

// ensureRunning adopts a claimed sandbox's agent, or starts one on the same disk.
func (h *Host) ensureRunning(ctx context.Context, s *sandbox, object *v1.Sandbox) error {
	if s.running != nil && !s.running.dead() {
		return nil
	}
	h.mu.Lock()
	s.running = nil
	s.unsettle()
	h.mu.Unlock()

	size := s.claim.Revision.Size.with(object.Spec.Resources)
	// Status has the limits that were last admitted, which a refused change of spec is not.
	admitted := size.with(object.Status.Resources)
	running, err := h.adopt(ctx, s, admitted)
	if errors.Is(err, hostdriver.ErrNotFound) {
		if object.Status.Phase == v1.SandboxStopped || object.Status.Phase == v1.SandboxPending {
			// It gave its memory back when it stopped.
			if err := errors.Join(h.room(ctx), h.commit(s, size.Memory)); err != nil {
				return err
			}
			admitted = size
		}
		running, err = h.restart(ctx, s, admitted, policyOf(object))
	}
	if err != nil {
		h.account(s, 0)
		return err
	}
	h.account(s, admitted.Memory)
	h.publish(s, running)
	return nil
}

// unsettle makes requests wait for the sandbox's next pass. It needs the claim lock.
func (s *sandbox) unsettle() {
	if s.unsettled == nil {
		s.unsettled = make(chan struct{})
	}
}

func (h *Host) adopt(ctx context.Context, s *sandbox, size Size) (*instance, error) {
	id := s.claim.Instance
	// An agent that a failed restart left behind has not finished starting.
	if s.restartCounted {
		return nil, hostdriver.ErrNotFound
	}
	agent, err := h.driver.Runtime().Adopt(ctx, id)
	if err != nil {
		return nil, err
	}
	slot, leased := h.driver.Leases().Lookup(id)
	if !leased {
		// Its ids may belong to another sandbox by now.
		return nil, hostdriver.ErrNotFound
	}
	h.mu.Lock()
	s.suspect = true
	h.mu.Unlock()
	return &instance{
		Instance: agent, id: id, revision: s.claim.Revision, size: size, sizeUnsure: true, adopted: true,
		link: hostdriver.Link{ID: id, Slot: slot, Stack: agent.Stack()},
	}, nil
}

func (h *Host) restart(ctx context.Context, s *sandbox, size Size, policy hostdriver.Policy) (*instance, error) {
	id := s.claim.Instance
	if wait := restartSpacing - time.Since(s.lastRestart); wait > 0 {
		return nil, &Failure{Reason: v1.ReasonHostError, Message: "its agent keeps ending, and will be started again", RetryAfter: wait}
	}
	ctx, cancel := context.WithTimeout(ctx, teardownPatience)
	defer cancel()
	if err := stopInstance(ctx, h.driver, id, h.reached); err != nil {
		return nil, err
	}
	disk, err := h.driver.Storage().Open(ctx, id, s.claim.Revision.Image)
	if errors.Is(err, hostdriver.ErrNotFound) {
		return nil, diskLost(err.Error())
	}
	if err != nil {
		return nil, err
	}
	// Counted first, so that no crash can hide the loss of its processes.
	if !s.restartCounted {
		counted := s.claim
		counted.Restarts++
		if err := h.claims.put(counted); err != nil {
			return nil, fmt.Errorf("writing the claim: %w", err)
		}
		h.mu.Lock()
		s.claim = counted
		h.mu.Unlock()
		s.restartCounted = true
	}
	running, err := h.startInstance(ctx, id, disk, size, policy)
	if err != nil {
		return nil, err
	}
	// The spec may have changed while nothing ran.
	running.revision, running.sizeUnsure = s.claim.Revision, true
	s.restartCounted, s.lastRestart = false, time.Now()
	h.metrics.restarts.Inc()
	h.notify(s, NoticeRestarted, "it had no live process, and was started again on the same disk")
	return running, nil
}
