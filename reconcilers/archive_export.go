package reconcilers

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"runtime"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/archive"
	"coppice.dev/coppice/internal/filetree"
	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/internal/signing"
)

// mostExpansion is how many times its size on disk a layer may unpack to. Compression accounts
// for some, but a tenant could clone one file until its archive fills any bucket.
const mostExpansion = 8

// ExportSnapshot writes a snapshot's archive.
func (h *Host) ExportSnapshot(ctx context.Context, uid string, to io.Writer) error {
	return explainArchive(h.export(ctx, h.findSnapshot(types.UID(uid)), to))
}

func (h *Host) export(ctx context.Context, p *snapshot, to io.Writer) error {
	if p == nil || h.recordOf(p) == nil {
		return archiveConflict("the snapshot has no files: `coppice get snapshots` says why")
	}
	record, release, err := h.awaitSnapshot(ctx, p)
	if err != nil {
		return err
	}
	defer release()
	leave, err := h.cold.transfers.take(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if err := h.writeImage(ctx, to, record.Revision.Image); err != nil {
		return err
	}
	_, err = h.writeLayer(ctx, to, *record)
	return err
}

func (h *Host) platform() archive.Platform {
	return archive.Platform{OS: h.capabilities.OS, Architecture: runtime.GOARCH}
}

func (h *Host) packImage(ctx context.Context, tar io.Writer, digest string) error {
	return h.driver.ImageFiles().Read(ctx, digest, func(root string) error {
		_, err := filetree.Pack(ctx, tar, root, filetree.Options{Pace: h.newPace(ctx)})
		return err
	})
}

// imageSum reads an image once in a run. Its checksum means the same on every host, which its digest does not.
func (h *Host) imageSum(ctx context.Context, digest string) (*archive.Sum, error) {
	if known, found := h.cold.imageSums.Load(digest); found {
		return known.(*archive.Sum), nil
	}
	sum := archive.NewSum()
	if err := h.packImage(ctx, sum, digest); err != nil {
		return nil, err
	}
	h.cold.imageSums.Store(digest, sum)
	return sum, nil
}

func (h *Host) manifest(ctx context.Context, part archive.Kind, image string) (archive.Manifest, error) {
	sum, err := h.imageSum(ctx, image)
	if err != nil {
		return archive.Manifest{}, err
	}
	return archive.Manifest{Part: part, Platform: h.platform(), Image: image, ImageSHA256: sum.SHA256()}, nil
}

func (h *Host) writeImage(ctx context.Context, w io.Writer, digest string) error {
	manifest, err := h.manifest(ctx, archive.Image, digest)
	if err != nil {
		return err
	}
	return h.writeImagePart(ctx, w, manifest)
}

func (h *Host) writeImagePart(ctx context.Context, w io.Writer, manifest archive.Manifest) error {
	digest := manifest.Image
	return archive.Write(w, manifest, func(tar io.Writer) error {
		sum := archive.NewSum()
		if err := h.packImage(ctx, io.MultiWriter(tar, sum), digest); err != nil || sum.SHA256() == manifest.ImageSHA256 {
			return err
		}
		// No reader would accept it.
		h.cold.imageSums.Delete(digest)
		return errors.New("the template's image has changed on the host's disk: try again")
	})
}

func (h *Host) writeLayer(ctx context.Context, w io.Writer, record snapshotRecord) (size filetree.Size, err error) {
	manifest, err := h.manifest(ctx, archive.Layer, record.Revision.Image)
	if err != nil {
		return size, err
	}
	if manifest.Snapshot, err = json.Marshal(describeForArchive(record)); err != nil {
		return size, err
	}
	limits := filetree.Size{Bytes: mostExpansion * max(record.SizeBytes, record.origin().size.Disk)}
	err = h.driver.Snapshots().Read(ctx, record.ID, record.Revision.Image, func(layer hostdriver.Layer) error {
		manifest.Overlay = layer.Overlay
		return archive.Write(w, manifest, func(tar io.Writer) (err error) {
			size, err = filetree.Pack(ctx, tar, layer.Path, layerOptions(layer, limits, h.newPace(ctx)))
			return err
		})
	})
	return size, err
}

func layerOptions(layer hostdriver.Layer, limits filetree.Size, pace func() error) filetree.Options {
	options := filetree.Options{Limits: limits, Overlay: layer.Overlay, Pace: pace}
	if !layer.Overlay {
		options.Base = layer.ImagePath
	}
	return options
}

// quotaFor leaves a tree room for partly filled blocks and the file system's own records.
func quotaFor(tree filetree.Size) int64 {
	const perEntry, slack = 16 << 10, 256 << 20
	return 2*tree.Bytes + tree.Entries*perEntry + slack
}

func archiveConflict(message string) error {
	return &hostapi.ArchiveError{Cause: hostapi.ErrArchiveConflict, Message: message}
}

// explainArchive sorts the expected failures of an export or an import for the gateway.
func explainArchive(err error) error {
	var cause error
	advice := ""
	switch failure, expected := errors.AsType[*Failure](classify(err)); {
	case errors.Is(err, signing.ErrRefused):
		cause = hostapi.ErrArchiveUntrusted
	case errors.Is(err, archive.ErrDamaged):
		cause, advice = hostapi.ErrArchiveInvalid, "; copy or export it again"
	case errors.Is(err, archive.ErrForeign):
		cause = hostapi.ErrArchiveInvalid
	case errors.Is(err, filetree.ErrLimit):
		cause = hostapi.ErrArchiveTooLarge
	case expected && failure.Reason == v1.ReasonSnapshotNotFound:
		cause = hostapi.ErrArchiveConflict
	case expected:
		cause = hostapi.ErrArchiveUnavailable
	default:
		return err
	}
	return &hostapi.ArchiveError{Cause: cause, Message: err.Error() + advice}
}
