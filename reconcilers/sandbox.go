package reconcilers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/internal/sandboxid"
)

// sandbox is a claimed instance.
type sandbox struct {
	// work is held while the host is changed for this sandbox, and guards the fields down to the gap.
	work sync.Mutex
	// reconciled is set once the store has shown this run of the daemon the claim's object.
	reconciled bool
	// restartCounted keeps a restart that takes several tries from counting as several.
	restartCounted bool
	lastRestart    time.Time
	removal        removal

	// The claim lock guards the rest. claim and running are changed with both locks held.
	claim   claim
	running *instance
	// unsettled is open while the sandbox is being adopted or restarted, and otherwise nil.
	unsettled chan struct{}
	committed int64
	suspect   bool
	notices   []Notice
	history   history
}

// Notice is something that happened to a sandbox, to be shown as an Event.
type Notice struct {
	Reason, Message string
}

// The reasons of Notices.
const (
	NoticeRestarted = "Restarted"
	NoticeRepaired  = "Repaired"
)

// SandboxState is what the host has for a Sandbox. It is zero while there is no claim.
type SandboxState struct {
	Instance  hostdriver.ID
	Revision  string
	StartedAt time.Time
	Restarts  int32
	// Running is whether a command would run, which can hold beside an error.
	Running   bool
	Size      Size
	Addresses []netip.Addr
	Notices   []Notice
}

// ReconcileSandbox gives a Sandbox a running instance that matches its spec.
func (h *Host) ReconcileSandbox(ctx context.Context, object *v1.Sandbox, lookup TemplateLookup) (SandboxState, error) {
	s := h.find(object.UID)
	if s == nil {
		var err error
		if s, err = h.claimInstance(ctx, object, lookup); err != nil {
			return SandboxState{}, classify(err)
		}
		defer s.work.Unlock()
		return h.report(s), nil
	}
	s.work.Lock()
	defer s.work.Unlock()
	s.reconciled = true
	if s.removal.active {
		// Its stop is still under way, and will wake it.
		return SandboxState{}, ErrBusy
	}
	s.removal = removal{}
	err := h.ensureRunning(ctx, s, object)
	if err == nil {
		err = h.converge(ctx, s, s.running, object)
	}
	h.settle(s)
	return h.report(s), classify(err)
}

// claimInstance gives a new Sandbox its instance, warm if there is one. A sandbox that it returns has its work lock held.
func (h *Host) claimInstance(ctx context.Context, object *v1.Sandbox, lookup TemplateLookup) (*sandbox, error) {
	defer h.pacer.request()()
	began := time.Now()
	if object.Status.Instance != "" {
		return nil, diskLost("this host has no record of the sandbox's disk")
	}
	template, err := lookup(object.Namespace, object.Spec.Template)
	if err != nil {
		return nil, err
	}
	if template == nil || template.DeletionTimestamp != nil {
		return nil, stalled(v1.ReasonTemplateNotFound,
			"template %q does not exist or is being deleted: create it, or choose one that `coppice get templates` lists", object.Spec.Template)
	}
	revision, err := h.resolve(template, lookup)
	if err != nil {
		return nil, err
	}
	size := revision.Size.with(object.Spec.Resources)
	s := &sandbox{reconciled: true}
	if err := h.room(ctx); err != nil {
		return nil, err
	}
	if err := h.commit(s, size.Memory); err != nil {
		return nil, err
	}

	start := "warm"
	running := h.take(types.NamespacedName{Namespace: template.Namespace, Name: template.Name}, revision)
	if running == nil {
		start = "cold"
		running, err = h.createInstance(ctx, revision, size, policyOf(object))
	}
	if err == nil {
		s.claim = claim{
			UID: object.UID, Namespace: object.Namespace, Name: object.Name,
			Instance: running.id, Revision: revision, StartedAt: time.Now().Truncate(time.Microsecond),
		}
		if err = h.handOver(ctx, s, running, object); err != nil {
			h.discard(running.id)
		}
	}
	if err != nil {
		h.account(s, 0)
		return nil, err
	}

	s.work.Lock()
	h.remember(s)
	h.publish(s, running)
	h.log(s, "info", fmt.Sprintf("started from template %s (%s)", template.Name, start))
	h.metrics.observeCreate(start, time.Since(began))
	return s, nil
}

// handOver configures the instance while its claim is flushed. Nobody can reach it before both are done.
func (h *Host) handOver(ctx context.Context, s *sandbox, running *instance, object *v1.Sandbox) error {
	flushed := make(chan error, 1)
	go func() { flushed <- h.claims.put(s.claim) }()
	configureErr := h.converge(ctx, s, running, object)
	if err := <-flushed; err != nil {
		return fmt.Errorf("writing the claim: %w", err)
	}
	if configureErr != nil {
		return errors.Join(configureErr, h.claims.remove(s.claim))
	}
	h.reached("write claim")
	return nil
}

// publish lets requests reach the instance, and has its agent's death wake the sandbox.
func (h *Host) publish(s *sandbox, running *instance) {
	h.mu.Lock()
	s.running = running
	s.history.restart(running.adopted)
	key := s.claim.key()
	h.mu.Unlock()
	h.background(func(ctx context.Context) {
		select {
		case <-ctx.Done():
		case <-running.Done():
			h.waker.WakeSandbox(key)
		}
	})
}

// settle releases the requests that wait for an adoption or a restart, however it went.
func (h *Host) settle(s *sandbox) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.unsettled != nil {
		close(s.unsettled)
		s.unsettled = nil
	}
}

func (h *Host) report(s *sandbox) SandboxState {
	h.mu.Lock()
	defer h.mu.Unlock()
	state := SandboxState{
		Instance: s.claim.Instance, Revision: s.claim.Revision.Digest(),
		StartedAt: s.claim.StartedAt, Restarts: s.claim.Restarts, Notices: s.notices,
	}
	s.notices = nil
	if s.running != nil && s.running.env != nil {
		state.Running, state.Size, state.Addresses = true, s.running.size, s.running.addresses
	}
	return state
}

// notify queues an Event for the sandbox's next status, and logs it.
func (h *Host) notify(s *sandbox, reason, message string) {
	h.mu.Lock()
	s.notices = append(s.notices, Notice{Reason: reason, Message: message})
	h.mu.Unlock()
	h.log(s, "warn", message)
}

func (h *Host) log(s *sandbox, level, message string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.history.addEntry(hostapi.LogEntry{Time: time.Now(), Level: level, Message: "sandbox: " + message})
}

func diskLost(cause string) *Failure {
	return stalled(v1.ReasonDiskLost, "%s, and a disk is never recreated: delete the sandbox and create it again", cause)
}

func policyOf(object *v1.Sandbox) hostdriver.Policy {
	allow := object.Spec.Network.AllowInternetAccess
	return hostdriver.Policy{DenyAll: allow != nil && !*allow}
}

func envOf(object *v1.Sandbox) map[string]string {
	env := map[string]string{
		"E2B_SANDBOX":     "true",
		"E2B_SANDBOX_ID":  sandboxid.Of(object.Namespace, object.Name, string(object.UID)),
		"E2B_TEMPLATE_ID": object.Spec.Template,
	}
	maps.Copy(env, object.Spec.Env)
	return env
}
