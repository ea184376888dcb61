//go:build linux

package zfsfuse

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/zfs"
)

// FolderImages builds `base` by copying folders over one another, with their owners and modes. The digest follows from their paths.
func FolderImages(store *zfs.Images, folders ...string) hostdriver.Images {
	return folderImages{Images: store, folders: folders}
}

type folderImages struct {
	*zfs.Images
	folders []string
}

func (f folderImages) recipe() string { return strings.Join(f.folders, ":") }

func (f folderImages) image(record zfs.Record) hostdriver.Image {
	return hostdriver.Image{Digest: record.Digest, Builtin: record.Builtin, Current: record.Recipe == f.recipe()}
}

func (folderImages) Builtins() []string { return []string{"base"} }

func (f folderImages) Build(ctx context.Context, builtin string, progress io.Writer) (hostdriver.Image, error) {
	record, err := f.Add(ctx, 0, progress, func(draft zfs.Draft) (zfs.Record, error) {
		for _, folder := range f.folders {
			if _, err := Run("cp", "--archive", "--no-preserve=xattr", "--no-target-directory", folder, draft.Root); err != nil {
				return zfs.Record{}, err
			}
		}
		return zfs.Record{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(f.recipe()))), Builtin: builtin, Recipe: f.recipe()}, nil
	})
	return f.image(record), err
}

func (folderImages) FetchPackages(context.Context, string, []string, io.Writer, io.Writer) (string, error) {
	return "", fmt.Errorf("packages are %w, whose images are copies of folders", hostdriver.ErrUnsupported)
}

func (f folderImages) List(ctx context.Context) ([]hostdriver.Image, error) {
	records, err := f.Images.List(ctx)
	var images []hostdriver.Image
	for _, record := range records {
		images = append(images, f.image(record))
	}
	return images, err
}
