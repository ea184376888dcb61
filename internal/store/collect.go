package store

import (
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/utils/ptr"

	v1 "coppice.dev/coppice/apis/v1"
)

type objectMeta = metav1.PartialObjectMetadata

// collect takes the next step for one object. Each write brings it back for the step after.
func (c *collector) collect(ctx context.Context, self ref) error {
	object, err := c.refresh(ctx, self)
	switch {
	case object == nil:
		return err
	case object.DeletionTimestamp == nil:
		return c.followOwners(ctx, self, object)
	case hasFinalizer(object, metav1.FinalizerOrphanDependents):
		return c.orphanDependents(ctx, self, object)
	case hasFinalizer(object, metav1.FinalizerDeleteDependents):
		return c.deleteDependents(ctx, self, object)
	case self.kind == namespaceKind && hasFinalizer(object, v1.Finalizer):
		return c.emptyNamespace(ctx, self, object)
	}
	return nil
}

// followOwners deletes an object that no owner keeps, or else drops its references to the departed.
func (c *collector) followOwners(ctx context.Context, self ref, object *objectMeta) error {
	var keepers []metav1.OwnerReference
	var policy *metav1.DeletionPropagation
	for _, reference := range object.OwnerReferences {
		target, known := c.resolve(self, reference)
		if !known {
			keepers = append(keepers, reference)
			continue
		}
		owner, err := c.read(ctx, target)
		switch {
		case err != nil:
			return err
		case owner == nil:
		case owner.DeletionTimestamp != nil && hasFinalizer(owner, metav1.FinalizerDeleteDependents):
			if len(c.ownership.dependentsOf(self.uid)) > 0 {
				policy = ptr.To(metav1.DeletePropagationForeground)
			}
		default:
			keepers = append(keepers, reference)
		}
	}
	switch {
	case len(keepers) == len(object.OwnerReferences):
		return nil
	case len(keepers) > 0 || self.kind == namespaceKind && self.name == metav1.NamespaceDefault:
		return c.patch(ctx, self, object, "ownerReferences", keepers)
	}
	return ignoreNotFound(c.client(self).Delete(ctx, self.name, metav1.DeleteOptions{
		PropagationPolicy: policy, Preconditions: &metav1.Preconditions{UID: &self.uid, ResourceVersion: &object.ResourceVersion},
	}))
}

// resolve is false for an owner that this store could never hold. Its absence proves nothing.
func (c *collector) resolve(dependent ref, owner metav1.OwnerReference) (ref, bool) {
	group := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group
	for _, kind := range c.kinds {
		if kind.name != owner.Kind || kind.resource.Group != group {
			continue
		}
		if !kind.namespaced {
			return ref{kind, "", owner.Name, owner.UID}, true
		}
		return ref{kind, dependent.namespace, owner.Name, owner.UID}, dependent.kind.namespaced
	}
	return ref{}, false
}

func (c *collector) orphanDependents(ctx context.Context, self ref, object *objectMeta) error {
	for _, target := range c.ownership.dependentsOf(self.uid) {
		dependent, err := c.refresh(ctx, target)
		if dependent != nil {
			others := slices.DeleteFunc(dependent.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == self.uid })
			err = c.patch(ctx, target, dependent, "ownerReferences", others)
		}
		if err != nil {
			return err
		}
	}
	return c.release(ctx, self, object, metav1.FinalizerOrphanDependents)
}

func (c *collector) deleteDependents(ctx context.Context, self ref, object *objectMeta) error {
	c.ownership.wait(self)
	blocked := false
	for _, target := range c.ownership.dependentsOf(self.uid) {
		dependent, err := c.refresh(ctx, target)
		if dependent != nil && dependent.DeletionTimestamp == nil {
			err = c.followOwners(ctx, target, dependent)
		}
		if err != nil {
			return err
		}
		// In a cycle of owners, somebody has to go first.
		if dependent != nil && blocks(dependent, self.uid) && !c.ownership.waitsFor(target.uid, self.uid) {
			blocked = true
		}
	}
	if blocked {
		return nil
	}
	return c.release(ctx, self, object, metav1.FinalizerDeleteDependents)
}

func blocks(dependent *objectMeta, owner types.UID) bool {
	return slices.ContainsFunc(dependent.OwnerReferences, func(reference metav1.OwnerReference) bool {
		return reference.UID == owner && ptr.Deref(reference.BlockOwnerDeletion, false)
	})
}

// emptyNamespace lets the namespace go once a pass finds nothing in it.
func (c *collector) emptyNamespace(ctx context.Context, self ref, namespace *objectMeta) error {
	c.ownership.wait(self)
	empty := true
	// Policies go once the sandboxes have, which would otherwise run on for a moment without their rules.
	var policies, others []*kind
	for _, kind := range c.kinds {
		if kind.name == policyKindName {
			policies = append(policies, kind)
		} else {
			others = append(others, kind)
		}
	}
	for _, kind := range append(others, policies...) {
		if !kind.namespaced || kind.name == policyKindName && !empty {
			continue
		}
		client := c.objects.Resource(kind.resource).Namespace(self.name)
		list, err := client.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, object := range list.Items {
			empty = false
			if object.DeletionTimestamp != nil {
				continue
			}
			if err := client.Delete(ctx, object.Name, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
				return err
			}
		}
	}
	if !empty {
		return nil
	}
	return c.release(ctx, self, namespace, v1.Finalizer)
}

func (c *collector) client(target ref) metadata.ResourceInterface {
	return c.objects.Resource(target.kind.resource).Namespace(target.namespace)
}

// read returns nil if the object is gone, or if its name now belongs to another.
func (c *collector) read(ctx context.Context, target ref) (*objectMeta, error) {
	if len(content.IsPathSegmentName(target.name)) > 0 {
		return nil, nil
	}
	object, err := c.client(target).Get(ctx, target.name, metav1.GetOptions{})
	if err != nil || object.UID != target.uid {
		return nil, ignoreNotFound(err)
	}
	return object, nil
}

// refresh is read, and also mends hints that racing writes left out of order.
func (c *collector) refresh(ctx context.Context, target ref) (*objectMeta, error) {
	object, err := c.read(ctx, target)
	if object != nil {
		c.noteOwners(target, object)
	} else if err == nil {
		c.removed(target)
	}
	return object, err
}

func (c *collector) release(ctx context.Context, self ref, object *objectMeta, finalizer string) error {
	return c.patch(ctx, self, object, "finalizers", slices.DeleteFunc(object.Finalizers, func(name string) bool { return name == finalizer }))
}

// patch replaces one field of metadata, unless the object changed after it was read.
func (c *collector) patch(ctx context.Context, target ref, read *objectMeta, field string, value any) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": read.ResourceVersion, field: value}})
	if err != nil {
		return err
	}
	_, err = c.client(target).Patch(ctx, target.name, types.MergePatchType, patch, metav1.PatchOptions{})
	return ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
