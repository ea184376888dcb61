package controllers

import (
	"context"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/secretref"
)

const (
	// secretsIndex finds the sandboxes that name a secret, by the name of its object.
	secretsIndex = "spec.secrets"
	// maxKeptSecrets bounds the answers that are kept, those for missing secrets included.
	maxKeptSecrets = 1024
)

// Secrets gives a host the values of secrets. A watch lags and would hold every Secret's
// data, so it asks the store for those in use, and keeps each answer until any Secret is written.
type Secrets struct {
	store  client.Reader
	writes func() uint64

	mu sync.Mutex
	// kept is nil, or has what was read after keptSince writes.
	kept      map[types.NamespacedName]keptSecret
	keptSince uint64
}

type keptSecret struct {
	value string
	found bool
}

// NewSecrets takes a reader of the store itself, and a count that rises before a write to a Secret is acknowledged.
func NewSecrets(store client.Reader, writes func() uint64) *Secrets {
	return &Secrets{store: store, writes: writes}
}

// Value returns the last value that was acknowledged, or secretref.ErrNotFound. The name is in lower case.
func (s *Secrets) Value(ctx context.Context, namespace, name string) (string, error) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	s.mu.Lock()
	if writes := s.writes(); s.kept == nil || writes != s.keptSince || len(s.kept) > maxKeptSecrets {
		s.kept, s.keptSince = map[types.NamespacedName]keptSecret{}, writes
	}
	// An answer that a write overtakes goes into a map that nobody reads again.
	kept := s.kept
	secret, known := kept[key]
	s.mu.Unlock()
	if !known {
		var object corev1.Secret
		if err := s.store.Get(ctx, types.NamespacedName{Namespace: namespace, Name: secretref.ObjectName(name)}, &object); client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("reading the secret %q: %w", name, err)
		}
		if value, found := secretref.ValueIn(object.Data); found && object.DeletionTimestamp == nil {
			secret = keptSecret{value: string(value), found: true}
		}
		s.mu.Lock()
		kept[key] = secret
		s.mu.Unlock()
	}
	if !secret.found {
		return "", fmt.Errorf("%w: %s", secretref.ErrNotFound, name)
	}
	return secret.value, nil
}

// forget covers a write that landed after its writer had given up, and so was not counted.
func (s *Secrets) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept = nil
}

func secretsNamed(sandbox *v1.Sandbox) (objects []string) {
	for _, name := range sandbox.Spec.Secrets {
		objects = append(objects, secretref.ObjectName(strings.ToLower(name)))
	}
	return objects
}

// naming lists the sandboxes that a change to a Secret concerns.
func (c *sandboxController) naming(ctx context.Context, secret client.Object) []reconcile.Request {
	c.secrets.forget()
	return c.matching(ctx, client.InNamespace(secret.GetNamespace()), client.MatchingFields{secretsIndex: secret.GetName()})
}
