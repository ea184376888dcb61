package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/datadir"
	"coppice.dev/coppice/test/harness"
)

const (
	standingAnchors = 2000
	anchorLoad      = "anchor load at 2,000 anchors, median"
)

// measureAnchors loads a real sandbox's rules as the driver does, from pfctl's start to its exit.
// The main ruleset does not name these anchors, so no packet meets them.
func measureAnchors(ctx context.Context, d *harness.Daemon) (figures []figure, err error) {
	dir, err := datadir.Open(d.Dir)
	if err != nil {
		return nil, err
	}
	var sandbox v1.Sandbox
	if err := errors.Join(setPool(ctx, d, 0), d.CreateSandbox(ctx, &sandbox)); err != nil {
		return nil, err
	}
	shown, err := host.Run(ctx, "", "pfctl", "-a", "coppice/"+dir.Installation+"-"+sandbox.Status.Instance, "-s", "rules")
	if err != nil || shown.Stdout == "" {
		return nil, errors.Join(fmt.Errorf("pf shows no rules for the instance %s", sandbox.Status.Instance), err)
	}

	load := func(ctx context.Context, number int, rules string) error {
		_, err := host.Run(ctx, rules, "pfctl", "-o", "none", "-a", fmt.Sprintf("coppice-bench-%s/a%d", dir.Installation, number), "-f", "-")
		return err
	}
	standing := 0
	defer func() {
		// The kernel drops an anchor that is emptied.
		for number := range standing + 1 {
			if problem := load(context.WithoutCancel(ctx), number, ""); err == nil {
				err = problem
			}
		}
	}()
	for ; standing < standingAnchors; standing++ {
		if err := load(ctx, standing, shown.Stdout); err != nil {
			return nil, fmt.Errorf("at %d anchors (config/freebsd/pf.conf raises their limit): %w", standing, err)
		}
	}
	var took []float64
	for range singleRounds {
		began := time.Now()
		err := load(ctx, standing, shown.Stdout)
		took = append(took, time.Since(began).Seconds()*1000)
		if err := errors.Join(err, load(ctx, standing, "")); err != nil {
			return nil, err
		}
	}
	return []figure{
		measured(anchorLoad, median(took), "ms"),
		measured("anchor load at 2,000 anchors, 95th percentile", quantile(took, 0.95), "ms"),
		measured("rules in each anchor", float64(strings.Count(shown.Stdout, "\n")), "rules"),
	}, nil
}
