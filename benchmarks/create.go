//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"coppice.dev/coppice/test/harness"
)

const (
	pool         = 8
	singleRounds = 100
	runscRounds  = 15
	burstSize    = 50
	burstRounds  = 7
	rowLength    = 500
	rowRounds    = 3
)

func measureCreate(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	bundle, err := makeBundle(ctx)
	if err != nil {
		return nil, err
	}
	var figures []figure
	for _, race := range []struct {
		name, shape, peer   string
		pool, count, rounds int
		target              float64
	}{
		{"warm", "each", "runc", pool, 1, singleRounds, 0.6},
		{"empty pool", "each", "runc", 0, 1, singleRounds, 1.5},
		{"50 at once", "each", "runc", pool, burstSize, burstRounds, 1.5},
		{"500 in a row", "row", "runc", pool, rowLength, rowRounds, 1.5},
		{"warm beside runsc", "each", "runsc", pool, 1, runscRounds, 0},
	} {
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

// makeBundle is `runc spec` with the command, user and root that a sandbox's first command has.
func makeBundle(ctx context.Context) (string, error) {
	_, root, err := harness.Base()
	if err != nil {
		return "", err
	}
	bundle, err := os.MkdirTemp("", "bundle")
	if err != nil {
		return "", err
	}
	path := filepath.Join(bundle, "config.json")
	_, specErr := harness.Command(ctx, "runc", "spec", "--bundle", bundle).Text()
	text, readErr := os.ReadFile(path)
	var spec map[string]any
	if err := errors.Join(specErr, readErr, json.Unmarshal(text, &spec)); err != nil {
		return "", err
	}
	spec["root"] = map[string]any{"path": root, "readonly": true}
	spec["process"] = map[string]any{
		"args": []string{"/bin/bash", "-l", "-c", "true"}, "cwd": "/home/user", "user": map[string]int{"uid": 1000, "gid": 1000},
		"env": []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/home/user"},
	}
	if text, err = json.Marshal(spec); err != nil {
		return "", err
	}
	return bundle, os.WriteFile(path, text, 0o600)
}
