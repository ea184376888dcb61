package copyfiles

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

const copyBufferBytes = 128 << 10

var errChanged = errors.New("the files changed while they were read: try again")

// A Store keeps a tar under a key, whole or not at all. It need not read one that it has.
type Store func(ctx context.Context, key string, tar io.Reader) error

// An Upload is the tar of one copy step. It holds no times and no owners, so the same files give the same Key.
type Upload struct {
	// From is the step's from, and Key its upload: the tar's SHA-256.
	From, Key string

	files   fs.FS
	entries []entry
}

type entry struct {
	// placed is its name in the tar, and name the one among the files.
	placed, name string
	mode         fs.FileMode
	size         int64
	target       string
}

// Send gives the tar to store. If the files have changed since they were packed, reading it ends in an error.
func (u *Upload) Send(ctx context.Context, store Store) error {
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		key, err := u.write(ctx, writer)
		if err == nil && key != u.Key {
			err = errChanged
		}
		writer.CloseWithError(err)
	}()
	err := store(ctx, u.Key, reader)
	_ = reader.Close()
	<-written
	return err
}

func (u *Upload) write(ctx context.Context, to io.Writer) (key string, err error) {
	hash := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(hash, to), copyBufferBytes)
	archive := tar.NewWriter(buffered)
	buffer := make([]byte, copyBufferBytes)
	for _, e := range u.entries {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: e.placed, Mode: int64(e.mode.Perm()), Size: e.size}
		switch e.mode.Type() {
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, e.placed+"/"
		case fs.ModeSymlink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.target, 0o777
		}
		if err = ctx.Err(); err == nil {
			err = archive.WriteHeader(header)
		}
		if err == nil && e.mode.IsRegular() {
			err = u.writeContent(archive, e, buffer)
		}
		if err != nil {
			return "", fmt.Errorf("pack %.200q: %w", e.name, err)
		}
	}
	if err = archive.Close(); err == nil {
		err = buffered.Flush()
	}
	return hex.EncodeToString(hash.Sum(nil)), err
}

func (u *Upload) writeContent(archive io.Writer, e entry, buffer []byte) error {
	file, err := u.files.Open(e.name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	n, err := io.CopyBuffer(archive, io.LimitReader(file, e.size+1), buffer)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n != e.size {
		return errChanged
	}
	return err
}
