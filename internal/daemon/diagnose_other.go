//go:build !linux && !freebsd

package daemon

import (
	"context"

	"coppice.dev/coppice/hostdriver"
)

func diagnoseHost(context.Context, hostdriver.Config, hostdriver.Question) (*hostdriver.Diagnosis, error) {
	return nil, hostdriver.ErrUnsupported
}
