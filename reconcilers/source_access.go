package reconcilers

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/filetree"
	"coppice.dev/coppice/internal/oci"
)

// unavailableSourceRetry is for what a push or a changed Secret mends, neither of which wakes a template.
const unavailableSourceRetry = time.Minute

// SourceOptions configure where templates' images and archives may come from.
type SourceOptions struct {
	// Opened are addresses that every namespace may fetch from, though its sandboxes cannot reach them.
	Opened []netip.Prefix
	// Base, if set, is the Images of the host's driver.
	Base *BaseImage
}

// sourceAccess is what the daemon may use on a namespace's word. The Secret's name may be empty.
func (h *Host) sourceAccess(ctx context.Context, namespace, secret string) (access oci.Access, err error) {
	access.Closed = h.ClosedTo(namespace)
	if secret == "" {
		return access, nil
	}
	access.Secret, err = h.options.SecretData(ctx, types.NamespacedName{Namespace: namespace, Name: secret})
	if err != nil {
		return access, fmt.Errorf("reading the Secret %q: %w", secret, err)
	}
	if access.Secret == nil {
		failure := stalled(v1.ReasonSecretNotFound, "the Secret %q does not exist in the namespace %s: create it, or correct its name", secret, namespace)
		failure.RetryAfter = unavailableSourceRetry
		return access, failure
	}
	return access, nil
}

// ClosedTo returns what says why the daemon may not dial an address for a namespace, or nil if nothing is closed.
func (h *Host) ClosedTo(namespace string) func(netip.Addr) string {
	if namespace == v1.BuiltinNamespace {
		return nil
	}
	return h.closedToTenants
}

// closedToTenants keeps the daemon from going where the tenant's own sandboxes could not.
func (h *Host) closedToTenants(address netip.Addr) string {
	opened := slices.ContainsFunc(h.options.Sources.Opened, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
	if opened || h.rules.host.Closes(address) == "" {
		return ""
	}
	return "is the host's own or a private address, which is closed outside the namespace default: name another server, or have the operator add it to --source-ranges"
}

// sourceFailure turns an error of the package oci into a Failure, unless a retry may mend it.
func sourceFailure(err error) error {
	refusal, refused := errors.AsType[*oci.Refusal](err)
	switch {
	case errors.Is(err, filetree.ErrLimit), errors.Is(err, filetree.ErrInvalid), refused && refusal.Cause == oci.Invalid:
		return stalled(v1.ReasonInvalidSource, "%v", err)
	case refused && refusal.Cause == oci.Foreign:
		return stalled(v1.ReasonUnsupported, "%v", err)
	case refused:
		failure := stalled(v1.ReasonInvalidSource, "%v", err)
		failure.RetryAfter = unavailableSourceRetry
		return failure
	case errors.Is(err, syscall.ENOSPC) && !errors.Is(err, hostdriver.ErrFull):
		err = fmt.Errorf("%w: free some space (%w)", hostdriver.ErrFull, syscall.ENOSPC)
	}
	return classify(err)
}
