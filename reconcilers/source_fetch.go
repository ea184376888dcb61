package reconcilers

import (
	"context"
	"errors"
	"io"

	v1 "coppice.dev/coppice/apis/v1"
)

// fetchSource gives the host the image for source.image or source.archive, unless it has it, and writes lines of progress.
func (h *Host) fetchSource(_ context.Context, _ string, _ v1.TemplateSource, _ v1.Isolation, _ io.Writer) (image string, defaults Defaults, err error) {
	return "", Defaults{}, errors.New("PLACEHOLDER")
}
