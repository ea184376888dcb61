package archive

import "io"

// ErrorTrailer is the HTTP trailer that says why an export broke off.
const ErrorTrailer = "X-Archive-Error"

// Copy copies an archive of any platform and fails unless it is whole, by its own checksums.
func Copy(to io.Writer, from io.Reader) error {
	_, err := Inspect(io.TeeReader(from, to))
	return err
}
