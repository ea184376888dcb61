package main

import (
	"context"
	"errors"

	"coppice.dev/coppice/test/harness"
)

const fileMebibytes = 1024

func measureTransfer(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	if err := setPool(ctx, d, 1); err != nil {
		return nil, err
	}
	var took timings
	var driveErr error
	before, peak, err := d.WatchMemory(ctx, func() { took, driveErr = drive(ctx, d, "transfer.ts", fileMebibytes) })
	if err := errors.Join(err, driveErr); err != nil {
		return nil, err
	}
	return []figure{
		measured("the daemon's peak growth over 1 GiB up and down", float64(peak-before)/mebibyte, "MiB").atMost(64),
		measured("the daemon's size before", float64(before)/mebibyte, "MiB"),
		measured("upload", fileMebibytes/(took["up"][0]/1000), "MiB/s"),
		measured("download", fileMebibytes/(took["down"][0]/1000), "MiB/s"),
	}, nil
}
