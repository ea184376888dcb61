package main

import (
	"context"
	"errors"

	"coppice.dev/coppice/test/harness"
)

const (
	pool         = 8
	singleRounds = 100
	burstSize    = 50
	burstRounds  = 7
	rowLength    = 500
	rowRounds    = 3
)

// A race sets the daemon against a peer. A target of 0 is none.
type race struct {
	name, shape, peer   string
	pool, count, rounds int
	target              float64
}

func measureCreate(ctx context.Context, d *harness.Daemon) (figures []figure, err error) {
	bundle, remove, err := preparePeers(ctx, d)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	for _, race := range races {
		if err := setPool(ctx, d, race.pool); err != nil {
			return nil, err
		}
		// Any error ends the script, and the rig with it.
		took, err := drive(ctx, d, "create.ts", race.shape, race.count, race.rounds, race.pool, race.peer, bundle)
		if err != nil {
			return nil, err
		}
		for _, contender := range []string{"coppice", race.peer} {
			figures = append(figures, measured(race.name+": "+contender+", median", median(took[contender]), "ms"))
			if race.rounds == singleRounds {
				figures = append(figures, measured(race.name+": "+contender+", 95th percentile", quantile(took[contender], 0.95), "ms"))
			}
		}
		ratio := measured(race.name+": ratio of the medians", median(took["coppice"])/median(took[race.peer]), "x "+race.peer)
		if race.target > 0 {
			ratio = ratio.atMost(race.target)
		}
		figures = append(figures, ratio)
	}
	return figures, nil
}
