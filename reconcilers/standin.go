package reconcilers

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	v1 "coppice.dev/coppice/apis/v1"
)

// createUnderRules makes an instance for a template's own commands, which run before any sandbox has it.
// A stand-in holds it to the NetworkPolicies that would select a sandbox with the template's labels.
func (h *Host) createUnderRules(ctx context.Context, from origin, namespace, template string, labels map[string]string) (*instance, error) {
	// No Sandbox can have such a name.
	object := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{UID: uuid.NewUUID(), Namespace: namespace, Name: "of template " + template, Labels: labels}}
	standIn := &sandbox{claim: claim{UID: object.UID, Namespace: namespace, Name: object.Name}}
	first, refusal, err := h.enrol(ctx, standIn, object)
	var running *instance
	if err = cmp.Or(err, refusal); err == nil {
		running, err = h.createInstance(ctx, from, first)
	}
	if err != nil {
		h.dismiss(standIn)
		return nil, err
	}
	running.standIn, running.labels = standIn, labels
	if err = h.convergeNetwork(ctx, standIn, running, object); err == nil {
		h.giveCredentials(ctx, standIn, running)
		err = running.credentials.undelivered
	}
	if err != nil {
		h.destroyUnclaimed(ctx, running)
		return nil, err
	}
	return running, nil
}

// relieve takes an instance's stand-in away, and its proxied flows with it. It reports whether the link's policy is known.
func (h *Host) relieve(ctx context.Context, running *instance) bool {
	standIn := running.standIn
	if standIn == nil {
		return true
	}
	h.withdraw(ctx, &standIn.member)
	h.dismiss(standIn)
	running.standIn, running.link = nil, standIn.member.link
	return !standIn.member.unsure
}

// destroyUnclaimed removes an instance that has no claim before it returns. What it fails to remove falls to the sweep.
func (h *Host) destroyUnclaimed(ctx context.Context, running *instance) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), teardownPatience)
	defer cancel()
	// Its processes end first, since nothing keeps its rules up to date afterwards.
	err := h.driver.Runtime().Kill(ctx, running.id)
	h.relieve(ctx, running)
	if err = errors.Join(err, destroyInstance(ctx, h.driver, running.id, h.reached)); err != nil {
		slog.Warn("an unused instance is left for the next sweep", "instance", running.id, "error", err)
	}
	h.disown(running.id)
}

// discardWarm is discard for an instance that may have a stand-in.
func (h *Host) discardWarm(warm *instance) {
	if warm.standIn == nil {
		h.discard(warm.id)
		return
	}
	h.tearDown(func(ctx context.Context) error {
		h.destroyUnclaimed(ctx, warm)
		return nil
	}, func(error) {})
}
