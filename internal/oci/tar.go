package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
)

const (
	maxTarEntries = 10_000
	maxTarLinks   = 8
)

// A member is a file in a tar, or a link to one.
type member struct {
	offset, size int64
	link         string
}

// openTar reads the names in a tar once, and returns the way to its files.
func (i *Image) openTar(ctx context.Context, file string) (func(name string) (io.ReadCloser, error), error) {
	plain, err := i.plainTar(ctx, file)
	if err != nil {
		return nil, err
	}
	members := map[string]member{}
	reader := tar.NewReader(plain)
	for count := 0; ; count++ {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, refuse(Invalid, "%q is no whole tar (%v): give an OCI layout, a tar of one or the output of `docker save`", file, err)
		}
		if count == maxTarEntries {
			return nil, noImage{refuse(Invalid, "%q has more than %d entries, so it is no image: a tar of a root goes in source.archive", file, maxTarEntries)}
		}
		offset, err := plain.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		switch name := path.Join("/", header.Name); header.Typeflag {
		case tar.TypeReg:
			members[name] = member{offset: offset, size: header.Size}
		case tar.TypeLink:
			members[name] = member{link: path.Join("/", header.Linkname)}
		case tar.TypeSymlink:
			// That is how `docker save` and podman write a layer that comes twice.
			members[name] = member{link: path.Join(path.Dir(name), header.Linkname)}
		}
	}
	return func(name string) (io.ReadCloser, error) {
		entry, found := members[path.Join("/", name)]
		for links := 0; entry.link != "" && links < maxTarLinks; links++ {
			entry, found = members[entry.link]
		}
		if !found || entry.link != "" {
			return nil, missingFile{refuse(Invalid, "%q lacks %.200q: save the image again, for %s", file, name, i.options.Platform)}
		}
		return io.NopCloser(io.NewSectionReader(plain, entry.offset, entry.size)), nil
	}, nil
}

// plainTar opens a tar for reading in any order, which takes a copy of a compressed one.
func (i *Image) plainTar(ctx context.Context, name string) (*os.File, error) {
	file, err := openRegular(name)
	if err != nil {
		return nil, err
	}
	i.keep(file)
	contents, compressed, err := decompress(file, fmt.Sprintf("%q", name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = contents.Close() }()
	if compressed {
		if file, err = i.newScratchFile(); err != nil {
			return nil, err
		}
		if _, err := io.Copy(&meteredWriter{ctx, file, i.newMeter()}, contents); err != nil {
			return nil, err
		}
	}
	_, err = file.Seek(0, io.SeekStart)
	return file, err
}
