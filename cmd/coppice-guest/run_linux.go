package main

import (
	"coppice.dev/coppice/internal/container"
	"coppice.dev/coppice/internal/guest"
)

func run() error {
	listener, jobs, err := container.Enter()
	if err != nil {
		return err
	}
	return guest.Serve(listener, jobs, container.KeepRunFolders)
}
