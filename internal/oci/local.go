package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// nameAnnotations are where layouts keep an image's tag, or its whole name.
var nameAnnotations = []string{"io.containerd.image.name", "org.opencontainers.image.ref.name"}

// A local is a folder or a tar of the host's that holds images.
type local struct {
	search
	path, tag string
	open      func(name string) (io.ReadCloser, error)
}

// openLocal takes PATH or PATH:TAG.
func (i *Image) openLocal(ctx context.Context, reference string) error {
	l := &local{path: reference, search: search{want: i.options.Platform}}
	info, err := os.Stat(l.path)
	for at := 0; err != nil && at < len(reference); at++ {
		if reference[at] == ':' {
			l.path, l.tag = reference[:at], reference[at+1:]
			info, err = os.Stat(l.path)
		}
	}
	if err == nil && info.IsDir() {
		l.open = func(name string) (io.ReadCloser, error) { return openRegular(path.Join(l.path, path.Join("/", name))) }
	} else if l.open, err = i.openTar(ctx, l.path); err != nil {
		return err
	}
	l.blob = func(digest v1.Hash) (io.ReadCloser, error) {
		return l.open(path.Join("blobs", digest.Algorithm, digest.Hex))
	}
	l.manifest = func(digest v1.Hash) ([]byte, error) {
		return readDocument("manifest", func() (io.ReadCloser, error) { return l.blob(digest) })
	}
	found, err := l.find()
	if err != nil {
		return err
	}
	return i.adopt(found)
}

// A missingFile lets a caller try another name.
type missingFile struct{ error }

func (e missingFile) Unwrap() error { return e.error }

func missing(what string) error {
	return missingFile{refuse(Unavailable, "%.300q does not exist: correct the path, or put the file there", what)}
}

// openRegular does not wait for a FIFO, or open a device.
func openRegular(path string) (*os.File, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, missing(path)
	case err != nil:
		return nil, refuse(Unavailable, "%v: correct the path", err)
	case !info.Mode().IsRegular():
		return nil, refuse(Invalid, "%.300q is not a regular file: correct the path", path)
	}
	return os.Open(path)
}

// readList leaves into as it is if there is no such file.
func (l *local) readList(name string, into any) error {
	text, err := readDocument(name, func() (io.ReadCloser, error) { return l.open(name) })
	if _, absent := errors.AsType[missingFile](err); absent {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.NewDecoder(bytes.NewReader(trimBOM(text))).Decode(into); err != nil {
		return damaged(name+" in "+l.path, err)
	}
	return nil
}

// A listed is an entry of a layout's index, or of what `docker save` writes.
type listed struct {
	names []string
	load  func() (*candidate, error)
}

func (l *local) list() (entries []listed, err error) {
	var index v1.IndexManifest
	if err := l.readList("index.json", &index); err != nil {
		return nil, err
	}
	slices.SortStableFunc(index.Manifests, byVariant)
	for _, manifest := range index.Manifests {
		entry := listed{load: func() (*candidate, error) { return l.among([]v1.Descriptor{manifest}) }}
		for _, key := range nameAnnotations {
			if name := manifest.Annotations[key]; name != "" {
				entry.names = append(entry.names, name)
			}
		}
		entries = append(entries, entry)
	}
	if len(entries) > 0 {
		return entries, nil
	}
	var saved tarball.Manifest
	err = l.readList("manifest.json", &saved)
	for _, image := range saved {
		entries = append(entries, listed{image.RepoTags, func() (*candidate, error) { return l.loadSaved(image) }})
	}
	return entries, err
}

func (l *local) loadSaved(image tarball.Descriptor) (*candidate, error) {
	config, err := readDocument("config", func() (io.ReadCloser, error) { return l.open(image.Config) })
	if err != nil {
		return nil, err
	}
	found, err := l.described(config)
	if found == nil {
		return nil, err
	}
	for _, name := range image.Layers {
		found.layers = append(found.layers, &layer{open: func() (io.ReadCloser, error) { return l.open(name) }})
	}
	return found, nil
}

// find does not guess between images with different names.
func (l *local) find() (*candidate, error) {
	entries, err := l.list()
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, noImage{refuse(Invalid, "%q lists no image in an index.json or a manifest.json: give an OCI layout or the output of `docker save`; a tar of a root goes in source.archive", l.path)}
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.names[:min(1, len(entry.names))]...)
	}
	slices.Sort(names)
	choice := brief(strings.Join(slices.Compact(names), ", "))
	if entries = slices.DeleteFunc(entries, func(entry listed) bool { return l.tag != "" && !slices.ContainsFunc(entry.names, l.means) }); len(entries) == 0 {
		return nil, refuse(Unavailable, "%q has no image named %.200q, only [%s]: correct what follows the path", l.path, l.tag, choice)
	}
	var chosen *candidate
	var chosenNames []string
	for _, entry := range entries {
		if chosen != nil && slices.Equal(entry.names, chosenNames) {
			continue
		}
		switch found, err := entry.load(); {
		case err != nil:
			return nil, err
		case found != nil && chosen == nil:
			chosen, chosenNames = found, entry.names
		case found != nil && !bytes.Equal(found.rawConfig, chosen.rawConfig):
			return nil, refuse(Invalid, "%q holds several images: write %s:NAME, with one of [%s]", l.path, l.path, choice)
		}
	}
	if chosen == nil {
		return nil, l.want.refuseAll(l.offered)
	}
	return chosen, nil
}

// means reports whether the tag after the path is this name, however it is spelt, or the name's own tag.
func (l *local) means(listedName string) bool {
	has, hasErr := name.NewTag(listedName)
	wanted, wantedErr := name.NewTag(l.tag)
	return listedName == l.tag || strings.HasSuffix(listedName, ":"+l.tag) || hasErr == nil && wantedErr == nil && has.Name() == wanted.Name()
}
