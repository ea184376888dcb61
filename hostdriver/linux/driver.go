//go:build linux

// Package linux is the host driver for Linux, written against the kernel:
// namespaces, cgroups and seccomp here, overlays on btrfs in disks, and veth
// pairs and nftables in network. It is not offered to other programs.
package linux

import (
	"context"
	"errors"
	"fmt"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/lease"
	"coppice.dev/coppice/hostdriver/linux/disks"
	"coppice.dev/coppice/hostdriver/linux/images"
	"coppice.dev/coppice/hostdriver/linux/network"
)

var errDataset = fmt.Errorf("--zfs-dataset is %w: on Linux, disks are in the data folder", hostdriver.ErrUnsupported)

type driver struct {
	images  *images.Store
	disks   *disks.Pool
	leases  *lease.Table
	runtime *runtime
	network *network.Network
}

// Open returns the driver for an installation.
func Open(config hostdriver.Config) (hostdriver.Driver, error) {
	if config.Dataset != "" {
		return nil, errDataset
	}
	d := &driver{}
	var err error
	if d.images, err = images.Open(config.ImageDir); err != nil {
		return nil, err
	}
	if d.leases, err = lease.Open(lease.HostDir, config.Installation); err != nil {
		return nil, err
	}
	if d.runtime, err = openRuntime(config); err != nil {
		return nil, err
	}
	if d.network, err = network.Open(config, d.leases); err != nil {
		return nil, err
	}
	d.disks = disks.Open(config, d.images)
	d.runtime.disks = d.disks
	return d, nil
}

func (d *driver) Setup(ctx context.Context) error {
	if err := d.runtime.setup(); err != nil {
		return err
	}
	_, err := d.disks.Maintain(ctx)
	return err
}

func (d *driver) Capabilities() hostdriver.Capabilities {
	return hostdriver.Capabilities{OS: "linux", Memory: d.runtime.memory}
}

func (d *driver) Images() hostdriver.Images   { return d.images }
func (d *driver) Storage() hostdriver.Storage { return d.disks }
func (d *driver) Leases() hostdriver.Leases   { return d.leases }
func (d *driver) Runtime() hostdriver.Runtime { return d.runtime }
func (d *driver) Network() hostdriver.Network { return d.network }

func (d *driver) ImageFiles() hostdriver.ImageFiles { return d.images.Files() }
func (d *driver) Snapshots() hostdriver.Snapshots   { return d.disks.Snapshots() }
func (d *driver) Volumes() hostdriver.Volumes       { return d.disks.Volumes() }

func (d *driver) Purge(context.Context) error {
	if err := d.runtime.purge(); err != nil {
		return err
	}
	return errors.Join(d.network.Purge(), d.disks.Purge())
}

func (d *driver) Close() error {
	d.runtime.close()
	return d.network.Close()
}
