package archive

import (
	"encoding/binary"
	"io"
	"slices"
)

// Compressed bytes go in chunks, each after its length, so that a reader finds their end without trusting them.

type chunkWriter struct{ to io.Writer }

func writeLength(w io.Writer, length int) error {
	return binary.Write(w, binary.BigEndian, uint32(length))
}

func (w chunkWriter) Write(data []byte) (int, error) {
	for chunk := range slices.Chunk(data, maxChunk) {
		if err := writeLength(w.to, len(chunk)); err != nil {
			return 0, err
		}
		if _, err := w.to.Write(chunk); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

type chunkReader struct {
	from io.Reader
	left uint32
	// err is io.EOF after the last chunk.
	err error
}

func (r *chunkReader) Read(into []byte) (n int, err error) {
	if r.left == 0 && r.err == nil {
		switch err := binary.Read(r.from, binary.BigEndian, &r.left); {
		case err != nil:
			r.err = truncated(err)
		case r.left > maxChunk:
			r.err = damaged("a chunk is too long")
		case r.left == 0:
			r.err = io.EOF
		}
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err = r.from.Read(into[:min(len(into), int(r.left))])
	r.left, r.err = r.left-uint32(n), truncated(err)
	return n, r.err
}
