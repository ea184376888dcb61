package templateimage

import (
	"crypto/ed25519"
	"encoding/json"

	image "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"coppice.dev/coppice/internal/signing"
)

// Assemble makes an OCI image of a config and the layers that it lists. It is signed unless key is nil.
func Assemble(config *image.ConfigFile, layers []image.Layer, key ed25519.PrivateKey) (image.Image, error) {
	bare, err := mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), layers...)
	if err == nil && key != nil {
		config, err = signed(config, key)
	}
	if err != nil {
		return nil, err
	}
	return mutate.ConfigFile(bare, config)
}

func signed(original *image.ConfigFile, key ed25519.PrivateKey) (*image.ConfigFile, error) {
	config := original.DeepCopy()
	if config.Config.Labels == nil {
		config.Config.Labels = map[string]string{}
	}
	config.Config.Labels[signing.Label] = ""
	// The library writes the config in the same way.
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	subject := signing.ImageSubject(text)
	subject.Signatures = original.Config.Labels[signing.Label]
	config.Config.Labels[signing.Label], err = signing.Sign(key, subject)
	return config, err
}
