//go:build !linux && !freebsd

package main

import (
	"fmt"
	"runtime"
)

var run = func() error { return fmt.Errorf("there is no host driver for %s", runtime.GOOS) }
