package reconcilers

import (
	"context"

	"coppice.dev/coppice/internal/hostapi"
)

// Builds is a PLACEHOLDER.
func (h *Host) Builds(context.Context, string) ([]hostapi.Build, error) { return nil, nil }

// BuildLog is a PLACEHOLDER.
func (h *Host) BuildLog(context.Context, string, string, int, int, bool) (hostapi.Build, []hostapi.BuildEntry, error) {
	return hostapi.Build{}, nil, hostapi.ErrNoBuild
}
