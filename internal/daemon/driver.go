package daemon

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/datadir"
)

var errNotRoot = errors.New("this command changes the host, so it must run as root")

func driverConfig(dir *datadir.Dir) hostdriver.Config {
	config := hostConfigIn(dir.HostDir())
	config.Installation = hostdriver.ID(dir.Installation)
	return config
}

func hostConfigIn(hostDir string) hostdriver.Config {
	// Without the path, the guest is looked for in the working folder, and the error names it.
	self, _ := os.Executable()
	subnets := recordedSubnets(hostDir)
	return hostdriver.Config{
		Dir: hostDir, ImageDir: filepath.Join(hostDir, "images"),
		GuestBinary: filepath.Join(filepath.Dir(self), "coppice-guest"),
		Subnet4:     cmp.Or(subnets[0], DefaultSubnet4), Subnet6: cmp.Or(subnets[1], DefaultSubnet6),
	}
}

// takeHost readies this process to start sandboxes. It may run the program again, so it comes before any lock.
func takeHost() error {
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	return delegateResources()
}
