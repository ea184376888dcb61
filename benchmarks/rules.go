package main

import (
	"context"
	"slices"

	"coppice.dev/coppice/test/harness"
)

// measureRules times warm creates with and without network rules of their own.
func measureRules(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	if err := setPool(ctx, d, pool); err != nil {
		return nil, err
	}
	took, err := drive(ctx, d, "state.ts", "rules", sized(stateRounds, 5), pool)
	if err != nil {
		return nil, err
	}
	return slices.Concat(compared("create with addresses", took, "addresses", "none", 1.3), compared("create with domains", took, "domains", "none", 1.3)), nil
}
