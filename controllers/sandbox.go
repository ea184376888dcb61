package controllers

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/sandboxid"
	"coppice.dev/coppice/reconcilers"
)

const (
	// sandboxWorkers lets a burst's cold starts and store writes overlap.
	sandboxWorkers = 32
	// templateIndex finds the sandboxes that have started from a template name, or with "" those yet to start.
	templateIndex = "startedFrom"
)

type sandboxController struct {
	client client.Client
	host   *reconcilers.Host
	events record.EventRecorder
}

func (c *sandboxController) register(ctx context.Context, mgr manager.Manager, wakeups *Wakeups) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1.Sandbox{}, templateIndex, func(object client.Object) []string {
		if sandbox := object.(*v1.Sandbox); sandbox.Status.Instance != "" {
			return []string{sandbox.Spec.Template}
		}
		return []string{""}
	}); err != nil {
		return err
	}
	waiting := func(ctx context.Context, _ client.Object) []reconcile.Request { return c.waiting(ctx) }
	return builder.ControllerManagedBy(mgr).
		For(&v1.Sandbox{}).
		Watches(&v1.Template{}, handler.EnqueueRequestsFromMapFunc(waiting), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(&wakeups.sandboxes).
		WithOptions(controllerOptions(sandboxWorkers)).
		Complete(c)
}

// waiting lists the sandboxes that have yet to start.
func (c *sandboxController) waiting(ctx context.Context) []reconcile.Request {
	var list v1.SandboxList
	if err := c.client.List(ctx, &list, client.MatchingFields{templateIndex: ""}, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "listing sandboxes")
	}
	requests := make([]reconcile.Request, len(list.Items))
	for i := range list.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&list.Items[i])
	}
	return requests
}

func (c *sandboxController) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var sandbox v1.Sandbox
	if err := c.client.Get(ctx, request.NamespacedName, &sandbox); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	if err := c.host.ReleaseVanished(ctx, request.NamespacedName, sandbox.UID); err != nil || sandbox.UID == "" {
		return reconcile.Result{}, err
	}
	if sandbox.DeletionTimestamp != nil {
		return c.finalize(ctx, &sandbox)
	}
	if deadline, limited := sandbox.Deadline(); limited && !time.Now().Before(deadline) {
		return reconcile.Result{}, c.expire(ctx, &sandbox)
	}
	return c.run(ctx, &sandbox)
}

func (c *sandboxController) run(ctx context.Context, sandbox *v1.Sandbox) (reconcile.Result, error) {
	state, err := c.host.ReconcileSandbox(ctx, sandbox, templateLookup(ctx, c.client))
	if errors.Is(err, reconcilers.ErrBusy) || ctx.Err() != nil {
		return reconcile.Result{}, nil
	}
	for _, notice := range state.Notices {
		c.events.Event(sandbox, corev1.EventTypeWarning, notice.Reason, notice.Message)
	}
	outcome := verdict{ready: state.Running, reason: v1.ReasonRunning, message: "the sandbox takes commands", err: err}
	before := sandbox.Status.DeepCopy()
	observe(&sandbox.Status, state, outcome.problem())
	deadline, limited := sandbox.Deadline()
	if err := c.writeStatus(ctx, sandbox, before, outcome); err != nil {
		return reconcile.Result{}, ignoreStale(err)
	}

	result, err := outcome.result()
	if !limited {
		return result, err
	}
	if err != nil {
		// The queue's backoff could outlast the deadline.
		log.FromContext(ctx).Error(err, "reconciling")
		result.RequeueAfter = time.Second
	}
	if left := max(time.Until(deadline), time.Nanosecond); result.RequeueAfter == 0 || left < result.RequeueAfter {
		result.RequeueAfter = left
	}
	return result, nil
}

// observe copies what the host has into status.
func observe(status *v1.SandboxStatus, state reconcilers.SandboxState, problem *reconcilers.Failure) {
	if state.Instance != "" {
		status.Instance, status.TemplateRevision, status.Restarts = string(state.Instance), state.Revision, state.Restarts
		status.StartedAt = new(metav1.NewMicroTime(state.StartedAt))
	}
	status.Addresses = nil
	for _, address := range state.Addresses {
		status.Addresses = append(status.Addresses, address.String())
	}
	switch {
	case state.Running:
		status.Phase, status.Resources = v1.SandboxRunning, state.Size.Resources()
	case problem != nil && problem.Reason == v1.ReasonDiskLost:
		status.Phase = v1.SandboxFailed
	default:
		status.Phase = v1.SandboxPending
	}
}

// expire writes to the store before it touches the host. The write fails if the
// timeout has just been extended, so an extension that was acknowledged always holds.
func (c *sandboxController) expire(ctx context.Context, sandbox *v1.Sandbox) error {
	if sandbox.Spec.Lifecycle.OnTimeout == v1.TimeoutDelete {
		return ignoreStale(c.client.Delete(ctx, sandbox, client.Preconditions{UID: &sandbox.UID, ResourceVersion: &sandbox.ResourceVersion}))
	}
	before := sandbox.Status.DeepCopy()
	sandbox.Status.Phase, sandbox.Status.Addresses = v1.SandboxStopped, nil
	outcome := verdict{err: &reconcilers.Failure{Reason: v1.ReasonExpired, Stalled: true,
		Message: "its timeout has passed: delete it, or raise lifecycle.timeout to start it again on the same disk"}}
	if err := c.writeStatus(ctx, sandbox, before, outcome); err != nil {
		return ignoreStale(err)
	}
	if err := c.host.StopSandbox(ctx, sandbox.UID); !errors.Is(err, reconcilers.ErrBusy) {
		return err
	}
	return nil
}

// finalize writes status only if teardown fails, since each write costs the next create time.
func (c *sandboxController) finalize(ctx context.Context, sandbox *v1.Sandbox) (reconcile.Result, error) {
	err := c.host.ReleaseSandbox(ctx, sandbox.UID)
	if errors.Is(err, reconcilers.ErrBusy) {
		return reconcile.Result{}, nil
	}
	if err == nil && len(sandbox.Finalizers) == 1 && sandbox.Finalizers[0] == v1.Finalizer {
		return reconcile.Result{}, removeFinalizer(ctx, c.client, sandbox)
	}
	before := sandbox.Status.DeepCopy()
	sandbox.Status.Phase, sandbox.Status.Addresses = v1.SandboxTerminating, nil
	outcome := verdict{reason: v1.ReasonDeleting, message: "it has ended, and the object waits for other finalizers", err: err}
	if err := c.writeStatus(ctx, sandbox, before, outcome); err != nil {
		return reconcile.Result{}, ignoreStale(err)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, removeFinalizer(ctx, c.client, sandbox)
}

// writeStatus completes the status, and writes it if it differs from before.
func (c *sandboxController) writeStatus(ctx context.Context, sandbox *v1.Sandbox, before *v1.SandboxStatus, outcome verdict) error {
	status := &sandbox.Status
	status.ObservedGeneration = sandbox.Generation
	status.SandboxID = sandboxid.Of(sandbox.Namespace, sandbox.Name, string(sandbox.UID))
	status.Deadline = nil
	if deadline, limited := sandbox.Deadline(); limited {
		status.Deadline = new(metav1.NewMicroTime(deadline.Truncate(time.Microsecond)))
	}
	outcome.apply(&status.Conditions, sandbox.Generation)
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	// Left out, the store keeps them as they are, and need not decode and check them.
	sandbox.ManagedFields = nil
	if err := c.client.Status().Update(ctx, sandbox); err != nil {
		return err
	}
	outcome.announce(c.events, sandbox, before.Conditions)
	return nil
}
