package hostapi

import (
	"context"
	"errors"
	"io"
)

// The causes of an ArchiveError.
var (
	// ErrArchiveInvalid means an archive that is damaged, or for another kind of host.
	ErrArchiveInvalid = errors.New("the archive is invalid")
	// ErrArchiveUntrusted means an archive without the signature that the host requires, or with a broken one.
	ErrArchiveUntrusted = errors.New("the archive is not trusted")
	// ErrArchiveTooLarge means an archive, or files to make one of, over a limit.
	ErrArchiveTooLarge = errors.New("the archive is too large")
	// ErrArchiveConflict means a snapshot that is in no state to give or take an archive.
	ErrArchiveConflict = errors.New("the snapshot is not ready for that")
	// ErrArchiveUnavailable means that the host is full or its bucket fails, so a later try may work.
	ErrArchiveUnavailable = errors.New("the host cannot do that now")
)

// ArchiveError is an expected failure. Its message says what to do next.
type ArchiveError struct {
	Cause   error
	Message string
}

func (e *ArchiveError) Error() string { return e.Message }
func (e *ArchiveError) Unwrap() error { return e.Cause }

// Archives carries snapshots in and out of a host, and templates out.
type Archives interface {
	// ExportSnapshot writes a snapshot's archive, waiting first for its return from cold storage.
	ExportSnapshot(ctx context.Context, uid string, to io.Writer) error
	// ImportSnapshot gives an archive to a snapshot with spec.import. If it fails, the snapshot still waits for one.
	ImportSnapshot(ctx context.Context, uid string, from io.Reader) error
	// ExportTemplate writes an archive's image part, with the settings of the revision that has this tag, digest
	// or build id. With none, that is the one that the template serves.
	ExportTemplate(ctx context.Context, uid, revision string, to io.Writer) error
}
