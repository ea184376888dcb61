package archive

import "io"

// ErrorTrailer is the HTTP trailer that says why an export broke off.
const ErrorTrailer = "X-Archive-Error"

// Copy copies an archive of any platform and fails unless it is whole, by its own checksums.
func Copy(to io.Writer, from io.Reader) error {
	reader := NewReader(io.TeeReader(from, to), Platform{})
	for _, kind := range []Kind{Image, Layer} {
		part, err := reader.Next(kind)
		if err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, part.chunks()); err != nil {
			return err
		}
		if err := part.verify(); err != nil {
			return err
		}
	}
	return reader.End()
}
