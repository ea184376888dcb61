//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/prometheus/procfs"

	"coppice.dev/coppice/test/harness"
)

const fileMebibytes = 1024

func measureTransfer(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	if err := setPool(ctx, d, 1); err != nil {
		return nil, err
	}
	daemon, err := procfs.NewProc(d.PID())
	if err != nil {
		return nil, err
	}
	const resetPeak = "5"
	resetErr := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", d.PID()), []byte(resetPeak), 0)
	before, beforeErr := daemon.NewStatus()
	took, driveErr := drive(ctx, d, "transfer.ts", fileMebibytes)
	after, afterErr := daemon.NewStatus()
	if err := errors.Join(resetErr, beforeErr, driveErr, afterErr); err != nil {
		return nil, err
	}
	return []figure{
		measured("the daemon's peak growth over 1 GiB up and down", (float64(after.VmHWM)-float64(before.VmRSS))/mebibyte, "MiB").atMost(64),
		measured("the daemon's size before", float64(before.VmRSS)/mebibyte, "MiB"),
		measured("upload", fileMebibytes/(took["up"][0]/1000), "MiB/s"),
		measured("download", fileMebibytes/(took["down"][0]/1000), "MiB/s"),
	}, nil
}
