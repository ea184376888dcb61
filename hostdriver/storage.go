package hostdriver

import (
	"context"
	"io"
)

// Image is a finished root file system. It never changes.
type Image struct {
	// Digest is "sha256:" and 64 hex digits, and differs between images with different contents.
	Digest string
	// Builtin names the recipe that made it.
	Builtin string
	// Current is whether this binary has the same recipe.
	Current bool
}

// Images builds and keeps root file systems. It needs no other part of the
// driver to be set up, so building changes no host networking.
type Images interface {
	// Builtins names the recipes that this host can build.
	Builtins() []string
	// Build makes an image from a recipe, writing lines of progress. An image
	// appears whole or not at all, and the next Build clears what a crash left.
	Build(ctx context.Context, builtin string, progress io.Writer) (Image, error)
	// FetchPackages downloads packages, and what they need that image lacks, with the host's own client and repositories,
	// and runs none of their scripts. It writes them as a tar of flat files. In a sandbox on that image, root installs
	// them with no network by running the shell command install in their folder. The image must be a built-in's.
	FetchPackages(ctx context.Context, image string, packages []string, tar, progress io.Writer) (install string, err error)
	// List returns the finished images.
	List(ctx context.Context) ([]Image, error)
	// Remove deletes an image that no disk uses.
	Remove(ctx context.Context, digest string) error
}

// Disk is where an instance's files are, in terms that the same driver's Runtime understands.
type Disk struct {
	// Path is the writable layer, or the whole root where disks are clones.
	Path string
	// ImagePath is the read-only layer beneath it, if the host has layers.
	ImagePath string
}

// Storage keeps one writable disk for each instance.
type Storage interface {
	// Create makes a disk that starts as the image and takes quota more bytes. It may fail with ErrFull.
	Create(ctx context.Context, id ID, image string, quota int64) (Disk, error)
	// Open finds a disk that was made from image, or fails with ErrNotFound.
	Open(ctx context.Context, id ID, image string) (Disk, error)
	SetQuota(ctx context.Context, id ID, quota int64) error
	// Used returns the bytes that count against the quota. It may trail recent writes.
	Used(ctx context.Context, id ID) (int64, error)
	// Destroy removes a disk whose instance does not run.
	Destroy(ctx context.Context, id ID) error
	// Quarantine moves a disk out of List, keeps its files and returns where they are.
	Quarantine(ctx context.Context, id ID) (string, error)
	List(ctx context.Context) ([]ID, error)
	// Room fails with ErrFull when no new sandbox should start. It is quick.
	Room(ctx context.Context) error
	// Maintain does the upkeep that storage needs every few seconds, and describes each repair.
	Maintain(ctx context.Context) (repairs []string, err error)
}
