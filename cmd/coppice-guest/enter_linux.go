package main

import (
	"net"

	"coppice.dev/coppice/internal/container"
	"coppice.dev/coppice/internal/guest"
)

func enter() (net.Listener, guest.Jobs, error) {
	return container.Enter()
}
