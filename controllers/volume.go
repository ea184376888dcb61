package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/bucket"
	"coppice.dev/coppice/internal/sandboxid"
	"coppice.dev/coppice/reconcilers"
)

type volumeController struct {
	client client.Client
	// store reads what the cache lacks. That includes Secrets, so that no cache holds their values.
	store   client.Reader
	host    *reconcilers.Host
	wakeups *Wakeups
	events  record.EventRecorder
}

func (c *volumeController) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var volume v1.Volume
	if err := c.client.Get(ctx, request.NamespacedName, &volume); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	again := c.host.ReleaseVanishedVolumes(request.NamespacedName, volume.UID)
	if volume.UID == "" {
		return reconcile.Result{RequeueAfter: again}, c.wakeUsers(ctx, request.NamespacedName)
	}
	result, err := c.pass(ctx, &volume)
	if err == nil {
		result.RequeueAfter = cmp.Or(result.RequeueAfter, again)
	}
	return result, err
}

func (c *volumeController) pass(ctx context.Context, volume *v1.Volume) (reconcile.Result, error) {
	key := client.ObjectKeyFromObject(volume)
	sandboxes, err := c.naming(ctx, key)
	if err != nil {
		return reconcile.Result{}, err
	}
	var users []string
	for i := range sandboxes {
		if volume.WaitsFor(&sandboxes[i]) {
			users = append(users, sandboxes[i].Name)
		}
	}
	slices.Sort(users)
	keys, noKeys, err := c.keysOf(ctx, volume)
	if err != nil {
		return reconcile.Result{}, err
	}
	inputs := reconcilers.VolumeInputs{Templates: templateLookup(ctx, c.client, c.store), Keys: keys}
	before, status := volume.Status.DeepCopy(), &volume.Status
	outcome := verdict{reason: v1.ReasonAvailable, message: "sandboxes can mount it"}

	if volume.DeletionTimestamp != nil && len(users) == 0 {
		if outcome.err = c.host.ReleaseVolume(volume, inputs); outcome.err == nil {
			return reconcile.Result{}, removeFinalizer(ctx, c.client, volume)
		} else if errors.Is(outcome.err, reconcilers.ErrBusy) {
			return reconcile.Result{}, nil
		}
	} else {
		state, err := c.host.ReconcileVolume(ctx, volume, inputs)
		// Listed again, since a sandbox may have come and found nothing while the host worked.
		if state.Changed {
			err = errors.Join(err, c.wakeUsers(ctx, key))
		}
		observeVolume(status, state)
		outcome.ready, outcome.err = state.Ready, err
		if volume.DeletionTimestamp != nil {
			outcome.ready, outcome.err = false, waitsForUsers(users)
		} else if noKeys != nil {
			outcome.ready, outcome.err = false, noKeys
		}
	}
	if ctx.Err() != nil {
		return reconcile.Result{}, nil
	}

	status.ObservedGeneration, status.VolumeID = volume.Generation, sandboxid.Of(volume.Namespace, "", string(volume.UID))
	status.UserCount, status.Users = int32(len(users)), users[:min(len(users), v1.MaxVolumeUsers)]
	outcome.apply(&status.Conditions, volume.Generation)
	if !equality.Semantic.DeepEqual(before, status) {
		if err := c.client.Status().Update(ctx, volume); err != nil {
			return reconcile.Result{}, ignoreStale(err)
		}
		outcome.announce(c.events, volume, before.Conditions)
	}
	return outcome.result()
}

func observeVolume(status *v1.VolumeStatus, state reconcilers.VolumeState) {
	status.Instance = cmp.Or(string(state.Instance), status.Instance)
	if state.Size > 0 {
		status.Size, status.UsedBytes = resource.NewQuantity(state.Size, resource.BinarySI), state.Used
	}
}

func waitsForUsers(users []string) *reconcilers.Failure {
	named := strings.Join(users[:min(len(users), maxNamedUsers)], ", ")
	if len(users) > maxNamedUsers {
		named += " and others"
	}
	return &reconcilers.Failure{Reason: v1.ReasonInUse, Message: "its deletion waits for the sandboxes that name it; unmount it from, or delete, " + named}
}

// keysOf reads the Secret of a Volume's bucket. A Secret that lacks them gives a Failure.
func (c *volumeController) keysOf(ctx context.Context, volume *v1.Volume) (bucket.Keys, *reconcilers.Failure, error) {
	source := volume.Bucket()
	if source == nil {
		return bucket.Keys{}, nil, nil
	}
	var secret corev1.Secret
	err := c.store.Get(ctx, types.NamespacedName{Namespace: volume.Namespace, Name: source.Secret}, &secret)
	if client.IgnoreNotFound(err) != nil {
		return bucket.Keys{}, nil, err
	}
	keys := bucket.Keys{AccessKey: string(secret.Data[v1.SecretAccessKeyID]), SecretKey: string(secret.Data[v1.SecretSecretAccessKey])}
	if keys.AccessKey != "" && keys.SecretKey != "" {
		return keys, nil, nil
	}
	fault := "lacks a key: give it"
	if apierrors.IsNotFound(err) {
		fault = "does not exist: create it with"
	}
	return bucket.Keys{}, &reconcilers.Failure{Reason: v1.ReasonSecretNotFound, Stalled: true,
		Message: fmt.Sprintf("the Secret %q %s %s and %s", source.Secret, fault, v1.SecretAccessKeyID, v1.SecretSecretAccessKey)}, nil
}

// naming returns the sandboxes that name a Volume, in spec or status. They must not be changed.
func (c *volumeController) naming(ctx context.Context, key types.NamespacedName) ([]v1.Sandbox, error) {
	var list v1.SandboxList
	err := c.client.List(ctx, &list, client.InNamespace(key.Namespace), client.MatchingFields{mountIndex: key.Name}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

func (c *volumeController) wakeUsers(ctx context.Context, key types.NamespacedName) error {
	sandboxes, err := c.naming(ctx, key)
	for i := range sandboxes {
		c.wakeups.WakeSandbox(client.ObjectKeyFromObject(&sandboxes[i]))
	}
	return err
}
