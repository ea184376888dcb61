//go:build linux

package disks

import (
	"context"
	"fmt"

	"coppice.dev/coppice/hostdriver"
)

// Images is the store of what disks lie on.
type Images interface {
	Root(digest string) (string, error)
	Derive(ctx context.Context, digest string, layer hostdriver.Layer, limit int64, ready func() error) error
	ClearDrafts() error
}

func (s snapshots) Commit(ctx context.Context, id hostdriver.ID, image, digest string) error {
	_, layer, err := s.locate(id, image)
	if err != nil {
		return err
	}
	size, err := s.Size(ctx, id)
	if err != nil {
		return err
	}
	if err := s.pool.images.Derive(ctx, digest, layer, hostdriver.CommitLimit(size), func() error {
		s.pool.config.Reached("fill image")
		// A source that was removed meanwhile would have seemed to hold fewer files.
		_, _, err := s.locate(id, image)
		return err
	}); err != nil {
		return fmt.Errorf("making an image of the snapshot %s: %w", id, err)
	}
	s.pool.config.Reached("publish image")
	return nil
}
