package reconcilers

import (
	"fmt"
	"io"
	"slices"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/oci"
	"coppice.dev/coppice/internal/signing"
)

// checkSignature comes before any of a source's files are read. Unpack then holds them to the checksums that were signed.
// For an image, archive is nil.
func checkSignature(policy signing.Policy, found *oci.Image, archive *v1.ArchiveSource, progress io.Writer) error {
	subject := signing.ImageSubject(found.RawConfig)
	if archive != nil {
		subject = signing.RootArchiveSubject(found.ID.Hex, archive.Signature)
	}
	signers, err := policy.Check(subject)
	switch {
	case err != nil:
		// A tag may get its signature, and the daemon its key.
		failure := stalled(v1.ReasonInvalidSource, "%v", err)
		failure.RetryAfter = unavailableSourceRetry
		return failure
	case len(signers) > 0:
		_, _ = fmt.Fprintf(progress, "the %s is signed by %s\n", subject.Kind, signing.Names(signers))
	case subject.Signatures != "":
		_, _ = fmt.Fprintf(progress, "the %s's signature is not checked, since its key is not in the daemon's --trusted-keys\n", subject.Kind)
	}
	return nil
}

// HoldTo keeps the policy for base's image, for this and later runs.
func (b *BaseImage) HoldTo(policy signing.Policy) error {
	if kept := b.read().Signatures; kept.Required == policy.Required && slices.Equal(kept.Trusted, policy.Trusted) {
		return nil
	}
	return b.update(func(record *baseRecord) { record.Signatures = policy })
}
