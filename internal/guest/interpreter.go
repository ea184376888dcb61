package guest

import (
	"context"
	"errors"

	"coppice.dev/coppice/internal/agentapi"
)

// warmKernels returns once the default contexts of these languages are up, started as config says.
func (a *agent) warmKernels(context.Context, agentapi.Config, []string) error {
	return errors.New("PLACEHOLDER")
}
