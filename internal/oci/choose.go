package oci

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// maxManifests bounds the search through indexes, which may nest.
const maxManifests = 64

// A candidate is one platform's image.
type candidate struct {
	digest    v1.Hash
	rawConfig []byte
	config    *v1.ConfigFile
	layers    []*layer
}

// A search finds a platform's image in a registry or a layout. The library's
// own would take an image of any platform where there is no index, and a tar's layout not at all.
type search struct {
	want Platform
	// manifest and blob need not check what they read.
	manifest func(v1.Hash) ([]byte, error)
	blob     func(v1.Hash) (io.ReadCloser, error)

	read    int
	offered []Platform
}

// among returns nil if no entry is for the platform.
func (s *search) among(entries []v1.Descriptor) (*candidate, error) {
	slices.SortStableFunc(entries, byVariant)
	for _, entry := range entries {
		if entry.Platform != nil && !s.suits(platformOf(entry.Platform.OS, entry.Platform.Architecture)) {
			continue
		}
		if !entry.MediaType.IsIndex() && !entry.MediaType.IsImage() {
			continue
		}
		if s.read++; s.read > maxManifests {
			return nil, refuse(Invalid, "the image is not among the first %d manifests: name it by its tag or digest", maxManifests)
		}
		text, err := s.manifest(entry.Digest)
		if err != nil {
			return nil, err
		}
		if err := checkDocument(text, entry.Digest); err != nil {
			return nil, err
		}
		if found, err := s.within(text, entry); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func (s *search) suits(offered Platform) bool {
	if !s.want.takes(offered) {
		s.offered = append(s.offered, offered)
	}
	return s.want.takes(offered)
}

// within looks into the index or manifest that an entry describes.
func (s *search) within(text []byte, entry v1.Descriptor) (*candidate, error) {
	if entry.MediaType.IsIndex() {
		index, err := v1.ParseIndexManifest(bytes.NewReader(text))
		if err != nil {
			return nil, damaged("the image's index", err)
		}
		return s.among(index.Manifests)
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(text))
	if err != nil {
		return nil, damaged("the image's manifest", err)
	}
	if kind := manifest.Config.MediaType; kind != types.OCIConfigJSON && kind != types.DockerConfigJSON {
		return nil, refuse(Invalid, "the source is of the type %.100q, and no OCI or Docker v2 image: check the reference", cmp.Or(kind, entry.MediaType))
	}
	config, err := readDocument("config", func() (io.ReadCloser, error) { return s.blob(manifest.Config.Digest) })
	if err != nil {
		return nil, err
	}
	if err := checkDocument(config, manifest.Config.Digest); err != nil {
		return nil, err
	}
	found, err := s.described(config)
	if found == nil {
		return nil, err
	}
	found.digest = entry.Digest
	for _, blob := range manifest.Layers {
		found.layers = append(found.layers, &layer{size: blob.Size, digest: blob.Digest, open: func() (io.ReadCloser, error) { return s.blob(blob.Digest) }})
	}
	return found, nil
}

// described returns a candidate without layers, or nil if the config is another platform's.
func (s *search) described(rawConfig []byte) (*candidate, error) {
	config, err := v1.ParseConfigFile(bytes.NewReader(rawConfig))
	if err != nil {
		return nil, damaged("the image's config", err)
	}
	if !s.suits(platformOf(config.OS, config.Architecture)) {
		return nil, nil
	}
	return &candidate{rawConfig: rawConfig, config: config}, nil
}

func checkDocument(text []byte, want v1.Hash) error {
	sum, err := newChecksum(want)
	if err != nil {
		return err
	}
	_, _ = sum.Write(text)
	return sum.check("a manifest or config of the image")
}
