package zfs

import (
	"context"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/filetree"
)

func (s snapshots) Commit(ctx context.Context, id hostdriver.ID, image, digest string) error {
	return s.ReadRoot(ctx, id, image, func(from string) error {
		_, err := s.d.ImageFiles().Write(ctx, func(to string) (string, error) {
			_, err := filetree.Copy(ctx, from, to, filetree.Options{})
			return digest, err
		})
		return err
	})
}
