package images

import (
	"context"
	"fmt"
	"io"

	"coppice.dev/coppice/hostdriver"
)

// FetchPackages is a PLACEHOLDER.
func (s *Store) FetchPackages(context.Context, string, []string, io.Writer, io.Writer) (string, error) {
	return "", fmt.Errorf("source.packages is %w", hostdriver.ErrUnsupported)
}
