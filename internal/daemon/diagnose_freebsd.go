package daemon

import (
	"context"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

func diagnoseHost(ctx context.Context, config hostdriver.Config, q hostdriver.Question) (*hostdriver.Diagnosis, error) {
	return freebsd.Diagnose(ctx, config, kernel.Native{}, q)
}
