package daemon

import "coppice.dev/coppice/hostdriver/freebsd"

var (
	openDriver = freebsd.Open
	checkHost  = freebsd.CheckHost
)

// delegateResources has nothing to do: a jail belongs to no service or session.
func delegateResources() error { return nil }
