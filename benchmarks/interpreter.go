package main

import (
	"context"
	"path/filepath"

	"coppice.dev/coppice/test/harness"
)

func measureInterpreter(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	// Only this rig's daemon has the image, so that no other rig shares the machine with a pool of kernels.
	if err := harness.LinkImages(filepath.Join(d.Dir, "host", "images"), "code-interpreter-v1"); err != nil {
		return nil, err
	}
	if err := d.Restart(ctx); err != nil {
		return nil, err
	}
	rounds, cells := sized(20, 2), sized(100, 20)
	took, err := drive(ctx, d, "interpreter.ts", rounds, cells)
	if err != nil {
		return nil, err
	}
	return append(compared("first result", took, "warm create", "kernel start", 0.15), compared("trivial cell", took, "runCode", "jupyter_client", 1.5)...), nil
}
