package reconcilers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"coppice.dev/coppice/internal/egress"
	"coppice.dev/coppice/internal/hostapi"
)

// RulesHold is whether the own rules of this generation, or of a later one, are in force or will be from the next start.
func (h *Host) RulesHold(uid string, generation int64) bool {
	s := h.find(types.UID(uid))
	if s == nil {
		return false
	}
	known := h.policyOf(s) != nil
	h.mu.Lock()
	defer h.mu.Unlock()
	return s.ruledGeneration.Load() >= generation || known && s.running == nil
}

// isSealed is whether a sandbox's link refuses all that it sends.
func (h *Host) isSealed(uid string) bool {
	s := h.find(types.UID(uid))
	h.rules.change.Lock()
	defer h.rules.change.Unlock()
	return s == nil || s.member.ruling == nil || s.member.wanted().DenyAll
}

// CredentialURL is refused for an upstream whose requests would get no header.
func (h *Host) CredentialURL(ctx context.Context, uid, upstream string, expires time.Time) (string, error) {
	rules, err := h.rulesOf(ctx, uid)
	if err != nil {
		return "", err
	}
	if err := egress.CheckUpstream(rules.Policy, upstream); err != nil {
		return "", hostapi.RequestError(err.Error())
	}
	return h.edge.CredentialURL(uid, upstream, expires)
}
