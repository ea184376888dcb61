package daemon

import "coppice.dev/coppice/hostdriver/linux"

var diagnoseHost = linux.Diagnose
