package reconcilers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/google/renameio/v2"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/oci"
	"coppice.dev/coppice/internal/signing"
)

// NoBaseImage is the reference that has base built from its recipe again.
const NoBaseImage = "none"

// BaseImage is a driver's Images, but that base may come from an OCI image in place of its recipe.
type BaseImage struct {
	hostdriver.Images
	driver hostdriver.Driver
	dir    string
	limit  int64

	mu     sync.Mutex
	record baseRecord
}

// baseRecord is the content of base-image.json.
type baseRecord struct {
	// Reference is empty while the recipe holds.
	Reference string `json:"reference,omitempty"`
	// Fetched is newest first. An earlier one serves until the wanted one is there.
	Fetched []fetchedBase `json:"fetched,omitempty"`
	// Signatures is the daemon's last, so that prepare and the self-test do not fetch what it has refused.
	Signatures signing.Policy `json:"signatures,omitzero"`
}

type fetchedBase struct {
	Reference string         `json:"reference"`
	Image     string         `json:"image"`
	Defaults  packedDefaults `json:"defaults,omitempty"`
}

// OpenBaseImage reads the choice that is kept in dir, which is as in Options. limit is as ColdOptions.ImportLimit.
func OpenBaseImage(driver hostdriver.Driver, dir string, limit int64) (*BaseImage, error) {
	b := &BaseImage{Images: driver.Images(), driver: driver, dir: dir, limit: limit}
	text, err := os.ReadFile(b.path())
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &b.record); err != nil {
		return nil, fmt.Errorf("%s is damaged; remove it, and give --base-image again: %w", b.path(), err)
	}
	return b, nil
}

func (b *BaseImage) path() string { return filepath.Join(b.dir, "base-image.json") }

// Driver is the one that was given, with these Images.
func (b *BaseImage) Driver() hostdriver.Driver { return basedDriver{b.driver, b} }

type basedDriver struct {
	hostdriver.Driver
	images *BaseImage
}

func (d basedDriver) Images() hostdriver.Images { return d.images }

// Choose keeps a reference, or NoBaseImage, for this and later runs. It fetches nothing, and "" changes nothing.
func (b *BaseImage) Choose(reference string) error {
	if reference == "" {
		return nil
	}
	if reference == NoBaseImage {
		reference = ""
	}
	return b.update(func(record *baseRecord) { record.Reference = reference })
}

// Chosen is empty while the recipe holds.
func (b *BaseImage) Chosen() string { return b.read().Reference }

func (b *BaseImage) read() baseRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.record
}

func (b *BaseImage) update(change func(*baseRecord)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := baseRecord{b.record.Reference, slices.Clone(b.record.Fetched), b.record.Signatures}
	change(&next)
	text, err := json.MarshalIndent(next, "", "  ")
	if err == nil {
		err = renameio.WriteFile(b.path(), text, 0o600, renameio.WithTempDir(b.dir))
	}
	if err == nil {
		b.record = next
	}
	return err
}

// defaults are those of an image that was fetched for base, and otherwise empty. b may be nil.
func (b *BaseImage) defaults(image string) packedDefaults {
	if b != nil {
		for _, fetched := range b.read().Fetched {
			if fetched.Image == image {
				return fetched.Defaults
			}
		}
	}
	return ""
}

// List counts the fetched images as base's, of which only the latest for the chosen reference is current.
func (b *BaseImage) List(ctx context.Context) ([]hostdriver.Image, error) {
	images, err := b.Images.List(ctx)
	record := b.read()
	for i, image := range images {
		if image.Builtin == baseBuiltin && record.Reference != "" {
			images[i].Current = false
		}
	}
	wanted := record.Reference
	for _, fetched := range record.Fetched {
		if i := slices.IndexFunc(images, func(image hostdriver.Image) bool { return image.Digest == fetched.Image }); i >= 0 {
			images[i].Builtin = baseBuiltin
			if fetched.Reference == wanted {
				images[i].Current, wanted = true, ""
			}
		}
	}
	return images, err
}

// Build fetches base if an image is chosen for it.
func (b *BaseImage) Build(ctx context.Context, builtin string, progress io.Writer) (hostdriver.Image, error) {
	reference := b.Chosen()
	if builtin != baseBuiltin || reference == "" {
		return b.Images.Build(ctx, builtin, progress)
	}
	return b.Fetch(ctx, reference, progress)
}

// Fetch looks a reference up afresh, gives the host its image and then chooses it.
func (b *BaseImage) Fetch(ctx context.Context, reference string, progress io.Writer) (_ hostdriver.Image, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchTimeout, errFetchTimeout)
	defer cancel()
	defer func() {
		if err != nil {
			err = fmt.Errorf("--base-image: %v", fetchFailure(ctx, err, b.limit))
		}
	}()
	if progress == nil {
		progress = io.Discard
	}
	// Capabilities would need the driver to be set up.
	options := fetchOptions(runtime.GOOS, b.limit, b.dir, progress)
	found, err := oci.Open(ctx, reference, oci.Access{}, options)
	if err != nil {
		return hostdriver.Image{}, err
	}
	defer found.Close()
	if err := checkSignature(b.read().Signatures, found, nil, progress); err != nil {
		return hostdriver.Image{}, err
	}
	defaults := defaultsOf(found)
	if err := defaults.check(); err != nil {
		return hostdriver.Image{}, err
	}
	held, err := b.Images.List(ctx)
	if err != nil {
		return hostdriver.Image{}, err
	}
	digest := fetchedDigest(v1.BuiltinNamespace, found, options.Platform)
	// It is recorded first, or the collector could take it for nobody's.
	if err := b.update(func(record *baseRecord) {
		record.Fetched = slices.DeleteFunc(record.Fetched, func(old fetchedBase) bool {
			return old.Image == digest || !slices.ContainsFunc(held, func(image hostdriver.Image) bool { return image.Digest == old.Image })
		})
		record.Fetched = slices.Insert(record.Fetched, 0, fetchedBase{reference, digest, defaults.pack()})
	}); err != nil {
		return hostdriver.Image{}, err
	}
	if err := storeFetched(ctx, b.driver, digest, found, progress); err != nil {
		return hostdriver.Image{}, err
	}
	return hostdriver.Image{Digest: digest, Builtin: baseBuiltin, Current: true}, b.Choose(reference)
}
