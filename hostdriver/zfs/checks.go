package zfs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// advisedFree holds the built-in base, the reserve and a few sandboxes.
const advisedFree = 6 << 30

// Checks looks at the pool that the installation has or would get, and changes nothing.
func Checks(config hostdriver.Config) []hostdriver.Check {
	// The tools hang on a pool that has lost its disks.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	name, err := chooseParent(ctx, config)
	exists := false
	if err == nil {
		exists, err = inspectParent(ctx, name)
	}
	if known, ok := errors.AsType[*problem](err); ok {
		return []hostdriver.Check{{Name: "ZFS pool", Problem: known.what, Fix: known.fix}}
	} else if err != nil {
		return []hostdriver.Check{hostdriver.NewCheck("ZFS pool", err, "see `zpool status`, and pass --zfs-dataset POOL/coppice")}
	}
	pool := poolOf(name)
	if !exists {
		name = pool
	}
	return []hostdriver.Check{
		{Name: "ZFS pool"},
		hostdriver.NewCheck("ZFS pool's health", checkHealth(ctx, pool), "zpool status -x "+pool).AsAdvice(),
		hostdriver.NewCheck("free space in the pool", checkFree(ctx, name), "free some space, or add a disk: zpool add "+pool+" DEVICE").AsAdvice(),
	}
}

func checkHealth(ctx context.Context, pool string) error {
	rows, err := run(ctx, "zpool", "list", "-H", "-o", "health", pool)
	if err == nil && len(rows) == 1 && rows[0][0] != "ONLINE" {
		return fmt.Errorf("%s is %s", pool, rows[0][0])
	}
	return err
}

func checkFree(ctx context.Context, dataset string) error {
	has, err := get(ctx, dataset, "available")
	if free := has.number("available"); err == nil && free < advisedFree {
		return fmt.Errorf("%s has %d MiB free, and %d GiB are advised", dataset, free>>20, advisedFree>>30)
	}
	return err
}
