package templateimage

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"strings"

	image "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"coppice.dev/coppice/internal/archive"
	"coppice.dev/coppice/internal/filetree"
)

// mostHoles bounds the zeros that a layer has in place of holes, which cost a template nothing.
const mostHoles = 8 << 30

// Build makes an image of what hostapi's ExportTemplate wrote. It keeps its one layer in scratch, an empty
// file that must stay open while the image is used. Nothing in it depends on the time or on the template's name.
// It is signed unless key is nil.
func Build(exported io.Reader, scratch *os.File, key ed25519.PrivateKey) (image.Image, error) {
	reader := archive.NewReader(exported, archive.Platform{})
	part, err := reader.Next(archive.Image)
	if err != nil {
		return nil, err
	}
	var settings Settings
	decoder := json.NewDecoder(bytes.NewReader(part.Template))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&settings); err != nil {
		return nil, fmt.Errorf("the template's settings cannot be read (%w): use the daemon's version of coppice", err)
	}
	if err := part.Lend(func(tar io.Reader) error { return writeLayer(scratch, tar) }); err != nil {
		return nil, err
	}
	if err := reader.End(); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(scratch, 0, math.MaxInt64)), nil
	}, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	files, err := layer.DiffID()
	if err != nil {
		return nil, err
	}
	return Assemble(&image.ConfigFile{
		OS: part.OS, Architecture: part.Architecture, RootFS: image.RootFS{Type: "layers", DiffIDs: []image.Hash{files}}, Config: settings.config(),
	}, []image.Layer{layer}, key)
}

func writeLayer(to io.Writer, packed io.Reader) error {
	buffered := bufio.NewWriterSize(to, 256<<10)
	compressor := gzip.NewWriter(buffered)
	err := filetree.Expand(compressor, packed, mostHoles, func(name string) error {
		if strings.HasPrefix(path.Base(name), ".wh.") {
			return errors.New("in an image, a name that starts with .wh. means a deletion; remove or rename it in a step")
		}
		return nil
	})
	if errors.Is(err, filetree.ErrLimit) {
		return fmt.Errorf("%w, which an image has to spell out; remove or shorten them in a step", err)
	}
	if err != nil {
		return err
	}
	return errors.Join(compressor.Close(), buffered.Flush())
}
