package daemon

import (
	"coppice.dev/coppice/hostdriver/linux"
	"coppice.dev/coppice/hostdriver/linux/cgroup"
)

var (
	openDriver        = linux.Open
	checkHost         = linux.Checks
	delegateResources = cgroup.Delegate
)
