//go:build !linux && !freebsd

package daemon

import (
	"fmt"
	"runtime"

	"coppice.dev/coppice/hostdriver"
)

var errNoDriver = fmt.Errorf("this build has no host driver for %s", runtime.GOOS)

var (
	openDriver = func(hostdriver.Config) (hostdriver.Driver, error) { return nil, errNoDriver }
	checkHost  = func(hostdriver.Config) []hostdriver.Check {
		return []hostdriver.Check{{Name: "host driver", Problem: errNoDriver.Error(), Fix: "run Coppice on FreeBSD or Linux"}}
	}
	delegateResources = func() error { return errNoDriver }
)
