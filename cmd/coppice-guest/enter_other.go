//go:build !linux

package main

import (
	"fmt"
	"net"
	"runtime"

	"coppice.dev/coppice/internal/guest"
)

var enter = func() (net.Listener, guest.Jobs, error) {
	return nil, nil, fmt.Errorf("there is no host driver for %s", runtime.GOOS)
}
