package oci

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// maxWindow bounds the memory that a stream may ask for. It covers `xz -9` and `zstd --ultra -22`.
const maxWindow = 128 << 20

// decompress goes by the first bytes, since names and media types are often wrong.
func decompress(from io.Reader, what string) (contents io.ReadCloser, compressed bool, err error) {
	buffered := bufio.NewReaderSize(from, 64<<10)
	// A read that fails will fail again.
	start, _ := buffered.Peek(10)
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		contents, err = gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		var reader *xz.Reader
		reader, err = xz.NewReader(buffered, maxWindow)
		contents = io.NopCloser(reader)
	// pzstd begins with a frame that is skipped.
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")), bytes.HasPrefix(start, []byte("\x50\x2a\x4d\x18")):
		var reader *zstd.Decoder
		if reader, err = zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxWindow)); err == nil {
			contents = reader.IOReadCloser()
		}
	case bytes.HasPrefix(start, []byte("BZh")) && bytes.HasSuffix(start, []byte("1AY&SY")):
		contents = io.NopCloser(bzip2.NewReader(buffered))
	default:
		return io.NopCloser(buffered), false, nil
	}
	if err != nil {
		return nil, true, damaged(what, err)
	}
	return decoder{contents, what}, true, nil
}

// A decoder tells a damaged stream from a failing disk.
type decoder struct {
	io.ReadCloser
	what string
}

func (d decoder) Read(into []byte) (int, error) {
	n, err := d.ReadCloser.Read(into)
	if _, disk := errors.AsType[*fs.PathError](err); err != nil && !errors.Is(err, io.EOF) && !disk {
		err = damaged(d.what, err)
	}
	return n, err
}
