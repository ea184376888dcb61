package reconcilers

import (
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/internal/volumefiles"
)

// inVolume runs a call on a volume's files.
func inVolume[T any](ctx context.Context, h *Host, uid string, call func(volumefiles.Folder) (T, error)) (result T, err error) {
	v := h.findVolume(types.UID(uid))
	if v == nil {
		return result, hostapi.ErrNoFiles
	}
	h.mu.Lock()
	record, closed := v.record, v.closed
	h.mu.Unlock()
	if record == nil || record.Cache || closed {
		return result, hostapi.ErrNoFiles
	}
	folder, err := h.folderOf(ctx, v, record)
	if _, lost := errors.AsType[*Failure](err); lost {
		h.waker.WakeVolume(v.key)
		return result, hostapi.ErrNoFiles
	}
	if err != nil {
		return result, err
	}
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		v.touched = time.Now()
	}()
	return call(folder)
}

// StatInVolume describes a path.
func (h *Host) StatInVolume(ctx context.Context, uid, path string) (volumefiles.Entry, error) {
	return inVolume(ctx, h, uid, func(f volumefiles.Folder) (volumefiles.Entry, error) { return f.Stat(path) })
}

// ListInVolume describes what is in a folder.
func (h *Host) ListInVolume(ctx context.Context, uid, path string, depth int) ([]volumefiles.Entry, error) {
	return inVolume(ctx, h, uid, func(f volumefiles.Folder) ([]volumefiles.Entry, error) { return f.List(ctx, path, depth) })
}

// ReadInVolume opens a file.
func (h *Host) ReadInVolume(ctx context.Context, uid, path string) (content io.ReadCloser, entry volumefiles.Entry, err error) {
	content, err = inVolume(ctx, h, uid, func(f volumefiles.Folder) (file io.ReadCloser, err error) {
		file, entry, err = f.Open(path)
		return file, err
	})
	return content, entry, err
}

// WriteInVolume writes a whole file.
func (h *Host) WriteInVolume(ctx context.Context, uid, path string, content io.Reader, how volumefiles.Creation) (volumefiles.Entry, error) {
	return inVolume(ctx, h, uid, func(f volumefiles.Folder) (volumefiles.Entry, error) { return f.Write(path, content, how) })
}

// MakeFolderInVolume makes a folder.
func (h *Host) MakeFolderInVolume(ctx context.Context, uid, path string, how volumefiles.Creation) (volumefiles.Entry, error) {
	return inVolume(ctx, h, uid, func(f volumefiles.Folder) (volumefiles.Entry, error) { return f.MakeFolder(path, how) })
}

// ChangeInVolume sets an owner or a mode.
func (h *Host) ChangeInVolume(ctx context.Context, uid, path string, attributes volumefiles.Attributes) (volumefiles.Entry, error) {
	return inVolume(ctx, h, uid, func(f volumefiles.Folder) (volumefiles.Entry, error) { return f.Change(path, attributes) })
}

// RemoveInVolume deletes a path and all beneath it.
func (h *Host) RemoveInVolume(ctx context.Context, uid, path string) error {
	_, err := inVolume(ctx, h, uid, func(f volumefiles.Folder) (struct{}, error) { return struct{}{}, f.Remove(ctx, path) })
	return err
}
