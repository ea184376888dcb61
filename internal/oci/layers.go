package oci

import (
	"bufio"
	"context"
	"errors"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// CheckedLayers reads each layer of an image, and fails unless it is the one that the config lists.
// They are in gzip, for copying elsewhere, and last until Close.
func (i *Image) CheckedLayers(ctx context.Context) ([]v1.Layer, error) {
	if err := i.Download(ctx); err != nil {
		return nil, err
	}
	layers := make([]v1.Layer, len(i.layers))
	for n, stored := range i.layers {
		var err error
		layers[n], err = tarball.LayerFromOpener(func() (io.ReadCloser, error) { return stored.openPlainOrGzip(ctx, i.nameOf(n)) }, tarball.WithMediaType(types.OCILayer))
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, damaged(i.nameOf(n), err)
		}
		if has, err := layers[n].DiffID(); err != nil {
			return nil, err
		} else if want := i.Config.RootFS.DiffIDs[n]; has != want {
			return nil, refuse(Invalid, "%s has the checksum %s, and should have %s: it is damaged, or is not the one that was meant", i.nameOf(n), has, want)
		}
	}
	return layers, nil
}

// openPlainOrGzip leaves gzip as it is, so that a registry which has the layer is not sent it again.
func (l *layer) openPlainOrGzip(ctx context.Context, what string) (io.ReadCloser, error) {
	stored, err := l.open()
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(stored)
	contents := io.NopCloser(buffered)
	if start, _ := buffered.Peek(2); string(start) != "\x1f\x8b" {
		if contents, _, err = decompress(buffered, what); err != nil {
			return nil, errors.Join(err, stored.Close())
		}
	}
	return openLayer{ctx, contents, stored}, nil
}

type openLayer struct {
	ctx      context.Context
	contents io.ReadCloser
	stored   io.Closer
}

func (l openLayer) Read(into []byte) (int, error) {
	if err := l.ctx.Err(); err != nil {
		return 0, err
	}
	return l.contents.Read(into)
}

func (l openLayer) Close() error { return errors.Join(l.contents.Close(), l.stored.Close()) }
