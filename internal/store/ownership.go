package store

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ref names one incarnation of an object.
type ref struct {
	kind            *kind
	namespace, name string
	uid             types.UID
}

func refTo(kind *kind, object metav1.Object) ref {
	return ref{kind, object.GetNamespace(), object.GetName(), object.GetUID()}
}

// ownership says which objects a write may concern. It holds only objects that
// have owners or wait for others, and only as hints: the collector reads before it acts.
type ownership struct {
	mu         sync.Mutex
	owners     map[types.UID][]metav1.OwnerReference
	dependents map[types.UID]map[ref]bool
	waiting    map[types.UID]ref // deleted, and waiting for their dependents
	emptying   map[string]ref    // deleted namespaces, by name
}

func newOwnership() *ownership {
	return &ownership{
		owners: map[types.UID][]metav1.OwnerReference{}, dependents: map[types.UID]map[ref]bool{},
		waiting: map[types.UID]ref{}, emptying: map[string]ref{},
	}
}

// setOwners returns what to look at if the owners changed: the object, and former owners that wait.
func (o *ownership) setOwners(object ref, owners []metav1.OwnerReference) []ref {
	o.mu.Lock()
	defer o.mu.Unlock()
	former := o.owners[object.uid]
	if len(former)+len(owners) == 0 || reflect.DeepEqual(former, owners) {
		return nil
	}
	concerned := append(o.unlink(object), object)
	for _, owner := range owners {
		if o.dependents[owner.UID] == nil {
			o.dependents[owner.UID] = map[ref]bool{}
		}
		o.dependents[owner.UID][object] = true
		o.owners[object.uid] = append(o.owners[object.uid], *owner.DeepCopy())
	}
	return concerned
}

func (o *ownership) unlink(object ref) (waiting []ref) {
	for _, owner := range o.owners[object.uid] {
		delete(o.dependents[owner.UID], object)
		if len(o.dependents[owner.UID]) == 0 {
			delete(o.dependents, owner.UID)
		}
		if waiter, ok := o.waiting[owner.UID]; ok {
			waiting = append(waiting, waiter)
		}
	}
	delete(o.owners, object.uid)
	return waiting
}

// wait has the object looked at again whenever something that it holds goes.
func (o *ownership) wait(object ref) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting[object.uid] = object
	if object.kind == namespaceKind {
		o.emptying[object.name] = object
	}
}

// remove forgets an object, and returns its dependents and whatever waited for it.
func (o *ownership) remove(object ref) (dependents, waiting []ref) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.waiting, object.uid)
	if o.emptying[object.name] == object {
		delete(o.emptying, object.name)
	}
	waiting = o.unlink(object)
	if namespace, ok := o.emptying[object.namespace]; ok {
		waiting = append(waiting, namespace)
	}
	return slices.Collect(maps.Keys(o.dependents[object.uid])), waiting
}

func (o *ownership) dependentsOf(owner types.UID) []ref {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.dependents[owner]))
}

// waitsFor reports whether the deletion of from waits, through any chain of dependents, for target.
func (o *ownership) waitsFor(from, target types.UID) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	seen := map[types.UID]bool{}
	for pending := []types.UID{from}; len(pending) > 0; pending = pending[1:] {
		next := pending[0]
		if next == target {
			return true
		}
		if _, waits := o.waiting[next]; waits && !seen[next] {
			seen[next] = true
			for dependent := range o.dependents[next] {
				pending = append(pending, dependent.uid)
			}
		}
	}
	return false
}
