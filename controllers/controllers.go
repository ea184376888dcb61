// Package controllers has one controller for each kind. Each watches, finalizes,
// calls a reconciler and writes status. It is not offered to other programs.
package controllers

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/reconcilers"
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// Register adds every controller to the manager. The host must have been given wakeups as its Waker.
func Register(ctx context.Context, mgr manager.Manager, host *reconcilers.Host, wakeups *Wakeups) error {
	events := mgr.GetEventRecorderFor("coppice")
	sandboxes := &sandboxController{client: mgr.GetClient(), host: host, events: events}
	templates := &templateController{client: mgr.GetClient(), host: host, events: events}
	wakeups.lookUpWaiting(sandboxes.waiting, templates.all)
	return errors.Join(sandboxes.register(ctx, mgr, wakeups), templates.register(mgr, wakeups))
}

func controllerOptions(workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, lastRetry),
	}
}

// StoredUID returns the function by which a host asks the store whether a Sandbox exists.
func StoredUID(store client.Reader) func(context.Context, types.NamespacedName) (types.UID, error) {
	return func(ctx context.Context, key types.NamespacedName) (types.UID, error) {
		var sandbox v1.Sandbox
		err := store.Get(ctx, key, &sandbox)
		return sandbox.UID, client.IgnoreNotFound(err)
	}
}

// templateLookup finds a template in the namespace, or else a built-in. Its results must not be changed.
func templateLookup(ctx context.Context, cache client.Reader) reconcilers.TemplateLookup {
	return func(namespace, name string) (*v1.Template, error) {
		var template v1.Template
		for _, in := range []string{namespace, v1.BuiltinNamespace} {
			err := cache.Get(ctx, types.NamespacedName{Namespace: in, Name: name}, &template, client.UnsafeDisableDeepCopy)
			if err == nil && (in == namespace || template.IsBuiltin()) {
				return &template, nil
			}
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
		}
		return nil, nil
	}
}

func removeFinalizer(ctx context.Context, store client.Client, object client.Object) error {
	if !controllerutil.RemoveFinalizer(object, v1.Finalizer) {
		return nil
	}
	return ignoreStale(store.Update(ctx, object))
}

// ignoreStale passes over a write that lost to a newer one, whose watch event brings another pass.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
