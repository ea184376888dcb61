package store

import (
	"fmt"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	v1 "coppice.dev/coppice/apis/v1"
)

func (f *fixture) own(dependent client.Object, blocking bool, owners ...client.Object) client.Object {
	for _, owner := range owners {
		f.must(controllerutil.SetOwnerReference(owner, dependent, testScheme, controllerutil.WithBlockOwnerDeletion(blocking)))
	}
	return dependent
}

func (f *fixture) delete(object client.Object, policy metav1.DeletionPropagation) {
	f.Helper()
	f.must(f.client.Delete(f.ctx, object, client.PropagationPolicy(policy)))
}

func TestBackgroundDeletionFollowsAChainAcrossKinds(t *testing.T) {
	f := newFixture(t)
	root, box, leaf := secret("default", "root"), sandbox("default", "box"), secret("default", "leaf")
	f.create(root)
	f.create(f.own(box, false, root))
	f.create(f.own(leaf, false, box))
	f.restart()

	f.delete(root, metav1.DeletePropagationBackground)
	f.awaitDeleting(box)
	f.drainCollector()
	if !f.exists(leaf) {
		t.Fatal("the leaf went before its owner")
	}
	f.finalize(box)
	f.awaitGone(leaf)
}

func TestADependentLivesWhileAnyOwnerDoes(t *testing.T) {
	f := newFixture(t)
	first, second, shared, foreign := secret("default", "first"), secret("default", "second"), secret("default", "shared"), secret("default", "foreign")
	foreign.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: "elsewhere", UID: "1"}}
	f.create(first, second, foreign)
	f.create(f.own(shared, true, first, second))

	f.delete(first, metav1.DeletePropagationForeground)
	f.awaitGone(first)
	if !f.exists(shared) || len(shared.OwnerReferences) != 1 {
		t.Fatalf("owners: %v", shared.OwnerReferences)
	}
	f.delete(second, metav1.DeletePropagationBackground)
	f.create(secret("default", "second")) // the same name is not the same owner
	f.awaitGone(shared)
	if !f.exists(foreign) {
		t.Error("deleted an object whose owner this store cannot see")
	}
}

func TestForegroundDeletionWaitsForBlockingDependentsAcrossARestart(t *testing.T) {
	f := newFixture(t)
	root, middle := secret("default", "root"), secret("default", "middle")
	blocking, loose := sandbox("default", "blocking"), sandbox("default", "loose")
	f.create(root)
	f.create(f.own(middle, true, root), f.own(loose, false, root))
	f.create(f.own(blocking, true, middle))

	f.delete(root, metav1.DeletePropagationForeground)
	f.awaitDeleting(blocking)
	f.awaitDeleting(loose)
	f.restart()
	f.drainCollector()
	if !f.exists(root) || !f.exists(middle) {
		t.Fatal("an owner went before its blocking dependent")
	}
	f.finalize(blocking)
	f.awaitGone(middle, root)
}

func TestForegroundDeletionEndsInACycle(t *testing.T) {
	f := newFixture(t)
	a, b := secret("default", "a"), secret("default", "b")
	f.create(a)
	f.create(f.own(b, true, a))
	f.must(f.client.Update(f.ctx, f.own(a, true, b)))
	f.delete(a, metav1.DeletePropagationForeground)
	f.awaitGone(a, b)
}

func TestOrphanedDependentsStay(t *testing.T) {
	f := newFixture(t)
	owner, box := secret("default", "owner"), sandbox("default", "box")
	f.create(owner)
	f.create(f.own(box, true, owner))
	f.delete(owner, metav1.DeletePropagationOrphan)
	f.awaitGone(owner)
	f.drainCollector()
	if box = sandbox("default", "box"); !f.exists(box) || box.DeletionTimestamp != nil || len(box.OwnerReferences) > 0 {
		t.Errorf("the orphan is %+v", box.ObjectMeta)
	}
}

func TestAnUnownedSandboxGivesTheCollectorNoWork(t *testing.T) {
	c := newCollector(nil, nil)
	defer c.queue.ShutDown()
	sandboxes, box := &kind{name: "Sandbox", namespaced: true}, sandbox("default", "box")
	box.UID, box.Finalizers = "1", []string{v1.Finalizer}
	c.written(sandboxes, box)
	box.DeletionTimestamp = new(metav1.Now())
	c.written(sandboxes, box)
	if len(c.ownership.owners)+len(c.ownership.waiting) > 0 {
		t.Error("the sandbox is tracked")
	}
	c.removed(refTo(sandboxes, box))
	if c.queue.Len() > 0 {
		t.Error("the sandbox was queued")
	}
}

func TestADeletedNamespaceRefusesNewObjectsAndIsEmptied(t *testing.T) {
	f := newFixture(t)
	team, box, bystander := namespace("team"), sandbox("team", "box"), secret("default", "bystander")
	f.refused(f.client.Create(f.ctx, box), `namespaces "team" not found`)
	f.refused(f.apply("team", "applied", "{}"), `namespaces "team" not found`)
	contents := []client.Object{secret("team", "a"), &coordinationv1.Lease{ObjectMeta: named("team", "b")}, &corev1.Event{ObjectMeta: named("team", "c")}}
	f.create(team, box, bystander)
	f.create(contents...)

	f.delete(team, metav1.DeletePropagationBackground)
	f.refused(f.client.Create(f.ctx, sandbox("team", "late")), "team is being deleted")
	f.refused(f.apply("team", "applied", "{}"), "team is being deleted")
	f.awaitGone(contents...)
	f.awaitDeleting(box)
	f.restart()
	f.drainCollector()
	if !f.exists(team) || team.Status.Phase != corev1.NamespaceTerminating {
		t.Fatalf("with a sandbox left, the namespace is %+v", team)
	}
	f.finalize(box)
	f.awaitGone(team)
	if !f.exists(bystander) {
		t.Error("another namespace lost an object")
	}
	f.create(namespace("team"), sandbox("team", "box"))
}

func TestCreatesThatRaceANamespaceDeletionLeaveNothing(t *testing.T) {
	f := newFixture(t)
	team := namespace("team")
	f.create(team)
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := range 50 {
				err := f.client.Create(f.ctx, secret("team", fmt.Sprintf("s-%d-%d", writer, i)))
				if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
					t.Error(err)
				}
			}
		})
	}
	f.eventually("writing has begun", func() bool { return f.exists(secret("team", "s-0-0")) })
	f.delete(team, metav1.DeletePropagationBackground)
	writers.Wait()
	f.awaitGone(team)
	var left corev1.SecretList
	f.must(f.client.List(f.ctx, &left))
	if len(left.Items) > 0 {
		t.Errorf("%d secrets outlived their namespace", len(left.Items))
	}
}

func TestTheDefaultNamespaceCannotBeDeleted(t *testing.T) {
	f := newFixture(t)
	f.refused(f.client.Delete(f.ctx, namespace("default")), "cannot be deleted")
	f.refused(f.client.DeleteAllOf(f.ctx, &corev1.Namespace{}), "cannot be deleted")
	f.create(sandbox("default", "still-possible"))
}
