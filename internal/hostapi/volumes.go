package hostapi

import (
	"context"
	"errors"
	"io"

	"coppice.dev/coppice/internal/volumefiles"
)

var (
	// ErrNoFiles means that the host does not have the files of a volume with that UID.
	ErrNoFiles = errors.New("the volume's files are not on the host")
	// ErrNoUploadAwaited means that the volume has its files, is getting them or takes no disk image.
	ErrNoUploadAwaited = errors.New("the volume does not wait for a disk image")
)

// Volumes carries the bytes of volumes. The calls and their errors are those of volumefiles.Folder.
type Volumes interface {
	StatInVolume(ctx context.Context, uid, path string) (volumefiles.Entry, error)
	ListInVolume(ctx context.Context, uid, path string, depth int) ([]volumefiles.Entry, error)
	ReadInVolume(ctx context.Context, uid, path string) (io.ReadCloser, volumefiles.Entry, error)
	WriteInVolume(ctx context.Context, uid, path string, content io.Reader, how volumefiles.Creation) (volumefiles.Entry, error)
	MakeFolderInVolume(ctx context.Context, uid, path string, how volumefiles.Creation) (volumefiles.Entry, error)
	ChangeInVolume(ctx context.Context, uid, path string, attributes volumefiles.Attributes) (volumefiles.Entry, error)
	RemoveInVolume(ctx context.Context, uid, path string) error
	// UploadVolumeImage returns once the image's files are durably in the volume, or none is.
	UploadVolumeImage(ctx context.Context, uid string, image io.Reader) error
}
