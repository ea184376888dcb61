package manifests

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"

	"coppice.dev/coppice/internal/copyfiles"
)

// maxCopiedBytes bounds the files of all copy steps together, since each step may name the whole commit.
const maxCopiedBytes = 1 << 30

var (
	stepField        = regexp.MustCompile(`^spec\.steps[^:]*`)
	errTooMuchCopied = fmt.Errorf("the commit's copy steps take more than the limit of %d GiB together: copy shared files once, in a template that the others start from", maxCopiedBytes>>30)
)

// copying fills in the copy steps of one commit.
type copying struct {
	files fs.FS
	store copyfiles.Store
	// copied has the files that the steps take.
	copied map[string]bool
	bytes  int64
}

func (c *copying) fill(ctx context.Context, object *Object) error {
	if !copyfiles.Needed(&object.Unstructured) {
		return nil
	}
	var first, unstored error
	store := func(ctx context.Context, key string, tar io.Reader) error {
		object.Uploads = append(object.Uploads, key)
		unstored = c.store(ctx, key, tar)
		return unstored
	}
	// The second folder serves a kustomization's base, whose files lie outside the first.
	for _, folder := range slices.Compact([]string{object.folder, path.Dir(object.File())}) {
		files, err := fs.Sub(watchedFiles{c}, folder)
		if err == nil {
			err = copyfiles.Fill(ctx, &object.Unstructured, files, store)
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case c.bytes > 2*maxCopiedBytes:
			return object.Errorf("spec.steps", "%v", errTooMuchCopied)
		case unstored != nil:
			return fmt.Errorf("storing the files of Template/%s: %w", object.GetName(), unstored)
		case first == nil:
			first = err
		}
	}
	return object.Errorf(stepField.FindString(first.Error()), "%v", first)
}

// watchedFiles notes each file that is opened.
type watchedFiles struct{ *copying }

func (w watchedFiles) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(w.files, name) }
func (w watchedFiles) ReadLink(name string) (string, error)   { return fs.ReadLink(w.files, name) }

func (w watchedFiles) Open(name string) (fs.File, error) {
	if info, err := fs.Stat(w.files, name); err == nil && info.Mode().IsRegular() {
		// Each is read for its hash, and again to be stored.
		if w.copied[name], w.bytes = true, w.bytes+info.Size(); w.bytes > 2*maxCopiedBytes {
			return nil, errTooMuchCopied
		}
	}
	return w.files.Open(name)
}
